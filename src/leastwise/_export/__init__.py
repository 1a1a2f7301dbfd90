"""A fitted model as source text in other languages. All are written from one expression tree."""
