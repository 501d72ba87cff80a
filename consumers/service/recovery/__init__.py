"""From a checkpoint and the journal, back to the exact state of the last commit."""
