"""Where rows come from. A source only maps a function over its blocks and merges the answers."""
