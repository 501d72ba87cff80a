"""Whether the service is getting anywhere."""

from collections.abc import Callable

from eddywatch.stream.times import SECOND_US


class Health:
    """The state behind /healthz and /ready: making progress, and past recovery and reading live."""

    def __init__(self, stall_timeout_us: int, now_us: Callable[[], int]) -> None:
        self.ready = False
        self.is_stuck = False
        """A commit has failed, and no later one has got as far."""

        self._stall_timeout_us = stall_timeout_us
        self._now_us = now_us
        self._failing: tuple[str, int] | None = None
        self.beat("starting")

    @property
    def ready(self) -> bool:
        return self._is_reading and not self.is_stuck

    @ready.setter
    def ready(self, is_reading: bool) -> None:
        self._is_reading = is_reading

    def beat(self, doing: str, at_us: int | None = None) -> None:
        """Whatever is furthest behind last made progress at this time; by default, now."""
        self._last = (doing, self._now_us() if at_us is None else at_us)

    def failing(self) -> None:
        """Until `recovered`, no beat counts: a loop of failing and recovering is not progress."""
        self._failing = self._failing or ("with the cluster", self._now_us())

    def recovered(self) -> None:
        if not self.is_stuck:
            self._failing = None

    def problem(self) -> str | None:
        doing, at_us = self._failing or self._last
        stalled_us = self._now_us() - at_us
        if stalled_us < self._stall_timeout_us:
            return None
        return f"no progress {doing} for {stalled_us // SECOND_US}s"
