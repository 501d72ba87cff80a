"""Several workers: starting them, and joining their group."""
