"""Where a running service's models come from: its files, and its own refits."""
