"""Unknowns inside the basis, found by variable projection around the linear solvers."""
