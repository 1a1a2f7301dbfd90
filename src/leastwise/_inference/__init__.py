"""A fitted model and what follows from it: predictions, covariances, intervals and diagnostics."""
