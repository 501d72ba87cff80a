"""From windows to a model, with labels or without."""
