"""Compiled kernels, double-double arithmetic and the mergeable state."""
