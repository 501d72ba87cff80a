"""Labels and verdicts that have been read, and wait for a window that begins after them."""

from eddywatch.stream.reading.label_messages import LabelBatch
from eddywatch.stream.state import State

MOST_EARLY = 1_000_000
"""Reading stops this many labels ahead of the windows, shared out among the partitions."""

MOST_HELD = 5_000_000
"""And at this many in all, even if they are due."""

MOST_VERDICTS = 5000
"""For one window. Any may turn out to be a reject, and a commit has to end in time."""


class HeldLabels:
    """Kept by partition, so that their order does not depend on how the polls interleaved."""

    def __init__(self) -> None:
        self._held: dict[str, LabelBatch] = {}

    def __len__(self) -> int:
        return sum(map(len, self._held.values()))

    def add(self, partition: str, findings: LabelBatch) -> None:
        self._held[partition] = self._held.get(partition, LabelBatch()) + findings

    def release(self, before_us: int) -> LabelBatch:
        """Gives up what was known before then."""
        released = LabelBatch()
        for partition, held in sorted(self._held.items()):
            if (due := held.known_us < before_us).any():
                verdicts = (due & held.is_verdict).cumsum() + released.is_verdict.sum()
                due &= ~held.is_verdict | (verdicts <= MOST_VERDICTS)
                released += held.take(due)
                self._held[partition] = held.take(~due)
        return released

    def full(self, due_before_us: int, partitions: int) -> set[str]:
        """The partitions to read no further for the sake of a window that begins then."""
        return {
            partition
            for partition, held in self._held.items()
            if len(held) * partitions >= MOST_HELD
            or (held.known_us >= due_before_us).sum() * partitions >= MOST_EARLY
        }

    def state(self) -> State:
        return {partition: held.to_bytes() for partition, held in self._held.items()}

    def restore(self, state: State) -> None:
        self._held = {partition: LabelBatch.from_bytes(data) for partition, data in state.items()}
