"""The penalties and constraints that users choose from."""
