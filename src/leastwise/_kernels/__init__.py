"""Compiled loops over arrays, double-double arithmetic, threads, and their twins for a GPU."""
