"""The live graph of the last ten windows, and the snapshots that detectors read."""
