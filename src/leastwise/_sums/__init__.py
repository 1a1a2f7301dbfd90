"""Fits from double-double sums that need one pass: accumulators, groups and moving windows."""
