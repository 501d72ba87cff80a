"""The service over several workers. Each class here stands in for the one that it subclasses."""
