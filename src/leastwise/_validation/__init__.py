"""Held-out losses of many models: exact shortcuts where they are safe, and refits elsewhere."""
