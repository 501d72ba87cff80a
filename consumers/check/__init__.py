"""`eddywatch check`: finds out whether `run` would work, without consuming or committing."""
