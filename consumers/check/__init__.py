"""`eddywatch check`: whether `run` would work, found out without changing anything."""
