"""Why a transaction was withheld."""

from enum import IntEnum, auto


class Cause(IntEnum):
    """A withheld record's `cause`. In an array of these, 0 is for one that was not withheld."""

    BUDGET = auto()
    """The budget had no alert left for it."""

    CASE_LIMIT = auto()
    """Its case had alerts enough."""

    RANK = auto()
    """Its score was not among the top `TOP_BUDGETS` of past scores."""

    RESCORED = auto()
    """It waited for its window, and then no longer had the evidence."""

    FLOOD = auto()
    """It came past the `FloodLimit`."""

    LOW_SCORE = auto()
    """It is a cash-out with under a tenth of the evidence, or under --alert-threshold."""

    RULE_LIMIT = auto()
    """It came past the limit of each rule and watched value that it matched."""

    VERDICTS = auto()
    """GraphUCB gave its alert to another."""

    REPEAT = auto()
    """It was sent again after the store had forgotten it, and may have alerted before."""

    CAPACITY = auto()
    """The store had to drop it before its window closed."""


CAUSES = tuple(each.name.lower() for each in Cause)
"""As the records spell them."""
