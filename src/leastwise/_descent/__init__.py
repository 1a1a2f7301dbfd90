"""Stochastic gradient descent, in memory that grows only with the terms."""
