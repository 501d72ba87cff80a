"""One real broker for the whole test session."""

import os
from contextlib import ExitStack

import pytest

from eddywatch.consumers.kafka.broker import BrokerUnavailable, local_broker


@pytest.fixture(scope="session")
def broker():
    """Its address. Tests share it, so each uses topics and a `--name` of its own."""
    with ExitStack() as stack:
        try:
            address = stack.enter_context(local_broker())
        except BrokerUnavailable as error:
            if os.environ.get("CI"):
                raise
            pytest.skip(str(error))
        yield address
