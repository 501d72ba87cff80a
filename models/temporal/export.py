"""A history as torch_geometric_temporal's `DynamicGraphTemporalSignal`."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from eddywatch.models.temporal.package import import_temporal
from eddywatch.models.training.recipe import Recipe
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.graph.snapshot import Snapshot
from eddywatch.stream.times import format_instant, parse_duration
from eddywatch.stream.transactions import UNLABELLED, Transactions, Window, keys_of

if TYPE_CHECKING:
    from eddywatch.stream.fields import Fields

MOST_CELLS = 10_000_000
"""Accounts times windows. The format has a row of features for each, of about 130 bytes."""

MOST_WINDOWS = 10_000
MOST_TRANSACTIONS = 5_000_000


@dataclass(frozen=True)
class Export:
    """A history as a `DynamicGraphTemporalSignal`, with what is needed to interpret it.

    The signal has a step for each window from the first to the last, empty ones too. A step has:

    - `x` [accounts, `ACCOUNT_FEATURES`]: unscaled, and zeros for an account with no live edge.
    - `edge_index` [2, pairs], `edge_attr` [pairs]: each sender and receiver with a transaction in
      the last ten windows, and how many they have.
    - `y` [accounts]: the highest label among the account's transactions in this window, else -1.
    - `transaction_index` [2, new], `transaction_attr` [new, `EDGE_FEATURES`], `transaction_y`
      [new]: the window's own transactions, each of which is in one step only.

    Attributes:
        signal: The `DynamicGraphTemporalSignal`.
        accounts: Each node's name, in sorted order. Every step has the same nodes.
        first_window: Step t starts `(first_window + t) * window_us` microseconds after 1970.
        window_us: The length of a window, in microseconds.
        rejected: How many of the file's rows could not be read.

    Example:
        >>> from eddywatch.models.temporal import export_windows
        >>> from eddywatch.stream.times import DAY_US
        >>> from eddywatch.stream.transactions import Transactions, Window
        >>> paid = Transactions.of(["t1", "t2"], ["A", "A"], ["B", "B"], ts_us=3 * DAY_US)
        >>> export = export_windows([Window(3, paid)], DAY_US, label_delay_us=0)
        >>> step = export.signal[0]
        >>> export.first_window, step.edge_index.tolist(), step.edge_attr.tolist()
        (3, [[0], [1]], [2.0])
    """

    signal: Any
    accounts: list[str]
    first_window: int
    window_us: int
    rejected: int = 0


def export_file(
    path: Path | str,
    window: str | None = None,
    label_delay: str = "30d",
    fields: "Fields | None" = None,
) -> Export:
    r"""Exports a history file for torch_geometric_temporal.

    Args:
        path: A file, a folder or a glob pattern, as for `History`.
        window: The length of a step, such as "1d". By default it is a round length that gives one
            or two hundred steps.
        label_delay: How long a label that has no `label_ts` takes to become known.
        fields: The field mapping, if the columns do not have the default names.

    Returns:
        The `Export`, which describes each step's tensors.

    Raises:
        EddywatchError: If the file or a duration is unusable, or as `export_windows` does.

    Example:
        >>> from pathlib import Path
        >>> from eddywatch.models.temporal import export_file
        >>> _ = Path("history.csv").write_text("src,dst,ts\nA,B,2026-03-01\nB,C,2026-03-03\n")
        >>> export = export_file("history.csv", window="1d")
        >>> export.accounts, export.signal.snapshot_count
        (['A', 'B', 'C'], 3)
        >>> export.signal[2].edge_index.tolist(), export.signal[2].transaction_index.tolist()
        ([[0, 1], [1, 2]], [[1], [2]])
    """
    from eddywatch.stream.reading import Fields, History  # only files need DuckDB

    import_temporal()  # if it is missing, say so before a long read
    window_us = None if window is None else _duration_us("window", window, least_us=1)
    label_delay_us = _duration_us("label_delay", label_delay, least_us=0)
    with History(path, fields or Fields.model_validate({})) as history:
        window_us = window_us or history.suggest_window_us()
        export = export_windows(history.windows(window_us), window_us, label_delay_us)
        return replace(export, rejected=history.rejected)


def export_windows(windows: Iterable[Window], window_us: int, label_delay_us: int) -> Export:
    """Exports windows for torch_geometric_temporal.

    A label is in the targets at once, but enters the features only when it becomes known.

    Args:
        windows: Each window once, in time order.
        window_us: The length of a window, in microseconds.
        label_delay_us: How long a label that has no `label_ts` takes to become known, likewise.

    Returns:
        The `Export`, which describes each step's tensors.

    Raises:
        EddywatchError: If the extra `temporal` is not installed, the windows are empty or out of
            order, or they exceed `MOST_CELLS`, `MOST_WINDOWS` or `MOST_TRANSACTIONS`.

    Example:
        >>> from eddywatch.models.temporal import export_windows
        >>> from eddywatch.stream.times import DAY_US
        >>> from eddywatch.stream.transactions import Transactions, Window
        >>> paid = Transactions.of(["t1", "t2"], ["A", "B"], ["B", "C"], ts_us=0, label=[0, 1])
        >>> export = export_windows([Window(0, paid)], DAY_US, label_delay_us=30 * DAY_US)
        >>> dict(zip(export.accounts, export.signal[0].y.tolist()))
        {'A': 0, 'B': 1, 'C': 1}
    """
    package = import_temporal()
    held, accounts = _collect(windows, window_us)
    keys = keys_of(accounts)
    order = keys.argsort()
    indexes, nothing = range(min(held), max(held) + 1), Transactions.concat([])
    every_window = (Window(index, held.pop(index, nothing)) for index in indexes)
    steps = defaultdict(list)
    for snapshot in Recipe(window_us, label_delay_us, ()).snapshots(every_window, labelled=True):
        nodes = order[keys.searchsorted(snapshot.keys.numpy(), sorter=order)]
        for name, value in _step(snapshot, nodes, len(accounts)).items():
            steps[name].append(value)
    return Export(package.DynamicGraphTemporalSignal(**steps), accounts, indexes[0], window_us)


def _duration_us(name: str, text: str, least_us: int) -> int:
    try:
        duration_us = parse_duration(text)
    except ValueError as error:
        raise EddywatchError(f"{name}: {error}") from None
    if duration_us < least_us:
        raise EddywatchError(f"{name}: expected a duration longer than 0s, got {text!r}")
    return duration_us


def _collect(
    windows: Iterable[Window], window_us: int
) -> tuple[dict[int, Transactions], list[str]]:
    """Collects the transactions by window, and the accounts. It raises on passing a limit."""
    held: dict[int, Transactions] = {}
    accounts: set[str] = set()
    transactions = 0
    for window in windows:
        if held and window.index <= (last := next(reversed(held))):
            raise EddywatchError(
                f"Expected each window once and in time order, got {window.index} after {last}."
            )
        held[window.index] = window.transactions
        accounts.update(window.transactions["src"], window.transactions["dst"])
        transactions += len(window.transactions)
        first = next(iter(held))
        if excess := _excess(len(accounts), window.index - first + 1, transactions):
            start, end = (format_instant(index * window_us) for index in (first, window.index + 1))
            raise EddywatchError(f"Too much to export: from {start} to {end} there are {excess}")
    if not transactions:
        raise EddywatchError("There are no transactions to export.")
    return held, sorted(accounts)


def _excess(accounts: int, windows: int, transactions: int) -> str | None:
    fewer_windows = "Choose a longer window, or export a shorter period."
    if windows > MOST_WINDOWS:
        return f"{windows:,} windows, and the limit is {MOST_WINDOWS:,}. {fewer_windows}"
    if accounts * windows > MOST_CELLS:
        return (
            f"{accounts:,} accounts and {windows:,} windows. The format has a row for every "
            f"account in every window, and the limit is {MOST_CELLS:,} rows. {fewer_windows}"
        )
    if transactions > MOST_TRANSACTIONS:
        return (
            f"{transactions:,} transactions, and the limit is {MOST_TRANSACTIONS:,}. "
            "Export a shorter period."
        )
    return None


def _step(snapshot: Snapshot, nodes: NDArray[np.int64], accounts: int) -> dict[str, NDArray[Any]]:
    """The signal's arrays for one window. `nodes` renumbers the snapshot's live accounts."""
    features = np.zeros((accounts, snapshot.features.shape[1]), np.float32)
    features[nodes] = snapshot.features.numpy()
    ends = nodes[snapshot.ends.numpy()]
    pairs, counts = np.unique(ends[0] * accounts + ends[1], return_counts=True)
    new_ends = ends[:, snapshot.new.numpy()].copy()
    labels = snapshot.transactions["label"].astype(np.int64)
    targets = np.full(accounts, UNLABELLED, np.int64)
    for end in new_ends:
        np.maximum.at(targets, end, labels)
    return {
        "edge_indices": np.stack(np.divmod(pairs, accounts)),
        "edge_weights": counts.astype(np.float32),
        "features": features,
        "targets": targets,
        "transaction_index": new_ends,
        "transaction_attr": snapshot.edge_features.numpy(),
        "transaction_y": labels,
    }
