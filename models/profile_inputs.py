"""The features of attributes, entities and failures that one detector reads."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.features import select
from eddywatch.stream.store.profiles.features import KNOWN_FRAUD, kind_of, names_of

_CODE_WAVES = 4  # enough to tell a few dozen categories apart


@dataclass(frozen=True)
class ProfileInputs:
    """Some of the profiles' features, by column and name. A detector saves `names`.

    Raises:
        EddywatchError: If this release does not compute one of them.

    Example:
        >>> inputs = ProfileInputs({"entity.device": ("is_new", "uses")})
        >>> inputs.rows({"entity.device": [[1.0, 0.0, 0.5]]}, 1, torch.device("cpu"))
        tensor([[1., 0.]])
    """

    names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if unknown := [f"{c}.{name}" for c, name in self._each if name not in names_of(c)]:
            raise EddywatchError(
                "The model reads features that this release does not compute:"
                f" {', '.join(unknown)}. Use the release that trained it, or train again."
            )

    @classmethod
    def of(cls, fields: Iterable[str], reads: Callable[[str], bool] = lambda _: True) -> Self:
        return cls({column: (*filter(reads, names_of(column)),) for column in fields})

    @classmethod
    def restored(cls, saved: Mapping[str, Iterable[str]]) -> Self:
        return cls({column: (*names,) for column, names in saved.items()})

    @cached_property
    def causes(self) -> tuple[tuple[str, str], ...]:
        """Each as an `Attribution` names it: by its kind of field, and not by the field."""
        return tuple((kind_of(column), name) for column, name in self._each)

    @property
    def rising(self) -> list[bool]:
        """For each, whether more of it must never lower a score."""
        return [name in KNOWN_FRAUD for _, name in self._each]

    def parts(
        self, profiles: Mapping[str, ArrayLike | Tensor], count: int, device: torch.device
    ) -> list[Tensor]:
        """[count, names] for each column. One that these rows came without is NaN."""
        return [
            select(torch.as_tensor(profiles[column]), names, names_of(column))
            if column in profiles
            else torch.full((count, len(names)), math.nan, device=device)
            for column, names in self.names.items()
        ]

    def rows(
        self, profiles: Mapping[str, ArrayLike | Tensor], count: int, device: torch.device
    ) -> Tensor:
        """[count, features]."""
        nothing = torch.empty(count, 0, device=device)
        return torch.cat([nothing, *self.parts(profiles, count, device)], 1)

    @cached_property
    def dense_causes(self) -> tuple[tuple[str, str], ...]:
        """The `causes` of `dense` rows."""
        return *self.causes, *(self.causes[at] for at in self._codes for _ in range(_CODE_WAVES))

    def dense(self, rows: Tensor) -> Tensor:
        """For a network: logarithms, 0 for what is unknown, and each category as a few waves."""
        turns = 2.0 ** torch.arange(_CODE_WAVES, device=rows.device)
        waves = (math.tau * turns * rows[:, self._codes, None]).sin_().flatten(1)
        sizes = rows.nan_to_num().abs_().add_(1).log_()  # log1p is several times as slow
        return torch.cat([sizes.copysign_(rows), waves.nan_to_num_()], 1)

    @cached_property
    def _each(self) -> list[tuple[str, str]]:
        return [(column, name) for column, names in self.names.items() for name in names]

    @cached_property
    def _codes(self) -> list[int]:
        return [at for at, (_, name) in enumerate(self._each) if name == "code"]
