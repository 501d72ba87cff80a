"""State as it is saved: nested dictionaries of tensors and JSON values, never a pickle."""

from typing import Any, TypeAlias

State: TypeAlias = dict[str, Any]
"""String keys to tensors, JSON values, or dictionaries and lists of those."""
