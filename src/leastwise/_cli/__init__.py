"""The command line, a translation to the library's calls."""
