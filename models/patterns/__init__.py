"""Named shapes of laundering, searched for backwards in time from each transaction as it arrives.

Each is a `Pattern` in a file of its own, with its parameters and its wording.
"""

from eddywatch.models.patterns.matches import MOST_LEGS, add_leg, add_legs, improve
from eddywatch.models.patterns.pattern import Pattern

__all__ = ["MOST_LEGS", "Pattern", "add_leg", "add_legs", "improve"]
