"""The service over several workers, which share the window pass."""
