"""Timing the stages of the work."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TypeAlias

Timer: TypeAlias = Callable[[str], AbstractContextManager[object]]
"""Times a block, as a stage of this name."""


def untimed(stage: str) -> AbstractContextManager[object]:
    return nullcontext()
