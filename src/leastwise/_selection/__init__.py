"""Cross-validation of many models at once, and the choice among them."""
