"""The public calls, which join a source, a design and a solver."""
