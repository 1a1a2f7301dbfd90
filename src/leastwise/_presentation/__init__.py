"""Equations, summaries and plots of a fitted model."""
