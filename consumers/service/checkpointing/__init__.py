"""Taking checkpoints, and loading those of any released format and any number of workers."""
