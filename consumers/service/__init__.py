"""`eddywatch run`: from the input topics, through the engine, to one transaction a window."""
