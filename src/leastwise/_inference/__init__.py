"""What follows from a fit: intervals, other standard errors, tests, inversion and diagnostics."""
