"""Kafka's record format in compiled loops. Numba is slow to import, so look-ups do without."""
