"""A fitted model as a plain value: its estimates, and the function that predicts."""
