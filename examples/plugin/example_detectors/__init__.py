"""Two detectors that eddywatch finds through their entry points."""
