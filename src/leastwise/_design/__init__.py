"""Bases and formulas: rows in, well-scaled columns out, and the map back to the user's terms."""
