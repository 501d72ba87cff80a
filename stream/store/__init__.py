"""The graph store: every transaction goes in as it arrives, and windows are cut from it."""
