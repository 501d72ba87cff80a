"""The built-in typologies. Each file has one, as a function of the same name."""
