"""Results as text, tables, plots, pages, source code and saved files."""
