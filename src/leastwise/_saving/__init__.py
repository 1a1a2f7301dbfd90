"""Files of our own, for fits and accumulators."""
