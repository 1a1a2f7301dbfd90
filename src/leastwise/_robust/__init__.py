"""Other losses than the square, by solving weighted least squares again and again."""
