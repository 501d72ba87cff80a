"""What the fork server imports, so that each worker starts with it."""

from eddywatch.consumers.tuning import importing

with importing():
    import eddywatch.consumers.service.sharded.serving  # noqa: F401
