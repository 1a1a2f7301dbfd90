"""Delimited text, workbooks and typed files, as stores that are read a part at a time."""
