"""Whether transactions have the fields that a model reads."""

from collections.abc import Collection

from eddywatch.models.model import Model
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.field_lists import GROUPS
from eddywatch.stream.store.profiles.features import field_of


def check_has_fields(model: Model, columns: Collection[str]) -> None:
    """Refuses a model that reads a field beyond these, which are as in `Transactions.fields`."""
    if not (absent := [each for each in model.fields if each not in columns]):
        return
    flags = [
        f"--{group} {','.join(names)}"
        for group, prefix in GROUPS.items()
        if (names := [field_of(each) for each in absent if each.startswith(prefix)])
    ]
    flags += ["--status and --failed"] * ("failed" in absent)
    raise EddywatchError(
        f"Model {model.id} was trained with fields that these transactions lack:"
        f" {', '.join(flags)}. Map them as in its training, or train a model without them."
    )
