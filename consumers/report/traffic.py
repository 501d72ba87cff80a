"""What the engine's results tell, and the topics do not: all the transactions and their labels."""

from array import array
from typing import TYPE_CHECKING

import numpy as np

from eddywatch.consumers.report.precision import LabelCounts, ScoresByLabel
from eddywatch.consumers.report.schemes import LabelledSchemes
from eddywatch.stream.transactions import Transactions

if TYPE_CHECKING:
    from eddywatch.consumers.engine.result import Result


class Traffic:
    """The totals of a run, from each window's result in order."""

    def __init__(self, window_us: int) -> None:
        self.window_us = window_us
        self.indexes, self.transactions = array("q"), array("q")  # of each window
        self.scores = ScoresByLabel()
        self.schemes = LabelledSchemes()
        self.trained_on = 0
        self.alerted = LabelCounts()
        self.alerted_unseen = LabelCounts()  # on transactions that the model was not trained on
        self.raised_us: dict[int, int] = {}  # when each alert was, by its payment's key

    @property
    def span_us(self) -> tuple[int, int]:
        """From the first window's start to the last one's end."""
        return self.indexes[0] * self.window_us, (self.indexes[-1] + 1) * self.window_us

    def add(self, result: "Result", alerted: Transactions) -> None:
        """`alerted` is the result's own."""
        rows = result.transactions
        self.indexes.append(result.index)
        self.transactions.append(len(rows))
        self.trained_on += result.trained_on
        self.scores.add(result.score, rows["label"])
        self.schemes.add(rows)
        is_unseen = np.array([not alert["warm_up"] for alert in result.alerts], bool)
        self.alerted += LabelCounts.of(alerted["label"])
        self.alerted_unseen += LabelCounts.of(alerted["label"][is_unseen])
        on_arrival = np.array([alert["stage"] == "arrival" for alert in result.alerts], bool)
        raised_us = np.where(on_arrival, alerted["ts_us"], self.span_us[1])
        self.raised_us.update(zip(alerted.payment_keys.tolist(), raised_us.tolist(), strict=True))
