"""Named shapes of laundering, searched for backwards in time from each new transaction.

Each is a `Pattern` in a file of its own, with its parameters and its wording.
"""

from eddywatch.models.patterns.flows import Flows
from eddywatch.models.patterns.matches import NO_LEG, Matches
from eddywatch.models.patterns.pattern import Pattern

__all__ = ["NO_LEG", "Flows", "Matches", "Pattern"]
