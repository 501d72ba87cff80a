"""Kinds of fraud as recipes for schemes, which can be planted in any stream."""
