"""From a model matrix and a problem to coefficients, their covariance and their rounding error."""
