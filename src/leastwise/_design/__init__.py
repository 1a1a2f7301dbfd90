"""Formulas and bases: rows in, well-scaled columns out, and the exact map back to the user's terms."""
