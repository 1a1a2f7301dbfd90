"""From passes over numeric blocks to coefficients, their covariance and their error."""
