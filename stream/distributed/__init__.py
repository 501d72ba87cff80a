"""One live graph over several workers, on torch.distributed.

Each class here subclasses the one that a single process uses. Detectors and the alert policy see
only those base classes, and a single process needs this package only to read what several saved.
"""
