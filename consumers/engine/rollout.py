"""Which model alerts, which run beside it, and when one takes over."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

import torch
from torch import Tensor

from eddywatch.models.ensemble.ecdf import StreamingECDF
from eddywatch.models.model import Model
from eddywatch.stream.state import State
from eddywatch.stream.transactions import EDGE_LIFETIME

TRIAL_WINDOWS = EDGE_LIFETIME
"""A model runs for this long before it alerts, and for as long again after it has given way."""

MOST_REMEMBERED = 20
_AGREEMENT_WINDOWS, _AGREEMENT_TOPS = 20, 100  # it fades over whichever takes longer

Find: TypeAlias = Callable[[str], Model | None]
"""Gives the model with this id, unless it is lost."""

Conflict: TypeAlias = Callable[[Model, Model | None], str | None]
"""Says why a model cannot run beside the one that alerts, if it cannot."""


@dataclass(frozen=True)
class DesiredModels:
    """The models that the user, or a refit, has asked for."""

    model: Model | None = None
    """To alert. None leaves that to the model in force, or to a cold start."""

    shadow: Model | None = None

    @property
    def models(self) -> list[Model]:
        return [each for each in (self.model, self.shadow) if each]

    @property
    def ids(self) -> tuple[str | None, str | None]:
        return self.model.id if self.model else None, self.shadow.id if self.shadow else None

    @classmethod
    def found(cls, ids: tuple[str | None, str | None], find: Find) -> "DesiredModels":
        return cls(*(find(each) if each else None for each in ids))


@dataclass(frozen=True)
class ShadowScores:
    """A summary of one window's scores under a model that does not alert."""

    strengths: Tensor
    """Their `histogram`."""

    tops: list[int]
    """The transactions that it ranks top, those that the alerting model does, and those of both."""


@dataclass
class Standby:
    """A model that scores and advances, and does not alert."""

    model: Model
    windows: int = 0
    kept_for: int = 0
    """The windows that an outgoing model has left."""

    tops: list[float] = field(default_factory=lambda: [0.0, 0.0, 0.0])
    strengths: StreamingECDF = field(default_factory=lambda: StreamingECDF.of(torch.zeros(1, 0)))
    """What the budget will go by, since each model's strengths are on a scale of their own."""

    @property
    def agreement(self) -> float:
        own, alerting, both = self.tops
        return min(both / fewer, 1.0) if (fewer := min(own, alerting)) else math.nan

    def learn(self, shadow: ShadowScores) -> None:
        kept = 1 - min(1 / _AGREEMENT_WINDOWS, max(shadow.tops) / _AGREEMENT_TOPS)
        self.tops = [past * kept + now for past, now in zip(self.tops, shadow.tops, strict=True)]
        self.strengths = self.strengths.learned(shadow.strengths)


class Rollout:
    """The record of which model alerts, which stand by, and when one takes over.

    It only keeps the books. The engine has its runner run what is `running`.
    """

    def __init__(self, alerting: Model | None = None, conflict: Conflict = lambda *_: None) -> None:
        self.alerting, self.desired, self._conflict = alerting, DesiredModels(), conflict
        self.standbys: dict[str, Standby] = {}
        self.unfit: list[str] = []
        """The desired models that have given a score that is no number, and so do not run."""

        self.remembered: list[str] = []
        """The latest models' ids. Their files are kept, for replays and for going back."""

        self._settle()

    @property
    def running(self) -> list[Model]:
        """The one that alerts is first. Before there is one, none runs."""
        others = (each.model for each in self.standbys.values())
        return [self.alerting, *others] if self.alerting else []

    @property
    def models(self) -> list[Model]:
        """All that the state names."""
        return [*{each.id: each for each in (*self.running, *self.desired.models)}.values()]

    @property
    def refused(self) -> dict[str, str]:
        """The ids of the desired models that do not run, each with the cause."""
        return dict.fromkeys(self.unfit, "its scores are not finite") | {
            each.id: cause
            for each in self.desired.models
            if (cause := self._conflict(each, self.alerting))
        }

    @property
    def challenger(self) -> Standby | None:
        """The incoming model, or else the shadow."""
        return next((self.standbys[id] for id in self.desired.ids if id in self.standbys), None)

    @property
    def incoming(self) -> Standby | None:
        """The model that is desired to alert, while it is on trial."""
        return self.standbys.get(self.desired.ids[0] or "")

    @property
    def successor(self) -> Standby | None:
        """The incoming model, once it is ready."""
        incoming = self.incoming
        is_ready = incoming and (incoming.windows >= TRIAL_WINDOWS or self.is_alike(incoming.model))
        return incoming if is_ready else None

    def is_alike(self, model: Model) -> bool:
        """Whether it needs no trial: it is a refit of the model that alerts, on the same scale."""
        if not (self.alerting and model.refit_of == self.alerting.id):
            return False
        return self.alerting.is_self_taught and model.is_self_taught

    def desire(self, desired: DesiredModels) -> None:
        self.desired, self.alerting = desired, self.alerting or desired.model
        self.unfit = [id for id in self.unfit if id in desired.ids]
        self._settle()

    def begin_with(self, trained: Model) -> None:
        """A cold start's own model."""
        self.alerting = trained
        self._settle()

    def promote(self, successor: Standby, strengths: StreamingECDF) -> None:
        """`strengths` are the outgoing model's. Of such models, only the latest is kept."""
        assert self.alerting
        for each in self.standbys.values():
            each.kept_for, each.tops = 0, [0.0, 0.0, 0.0]
        outgoing = Standby(self.alerting, TRIAL_WINDOWS, TRIAL_WINDOWS, strengths=strengths)
        if not self.is_alike(successor.model):
            self.standbys[self.alerting.id] = outgoing
        self.alerting = successor.model
        self._settle()

    def record(self, shadows: Mapping[str, ShadowScores | None], *, is_new_window: bool) -> None:
        """Each standby's scores, or None where its scores were not finite."""
        for id, shadow in shadows.items():
            if shadow:
                (standby := self.standbys[id]).learn(shadow)
                standby.windows += is_new_window
                standby.kept_for = max(standby.kept_for - is_new_window, 0)
            else:
                del self.standbys[id]
                if id in self.desired.ids:
                    self.unfit = [*self.unfit, id]
        if shadows:
            self._settle()

    def state(self) -> State:
        standbys = {
            id: [each.windows, each.kept_for, each.tops, each.strengths.counts]
            for id, each in self.standbys.items()
        }
        return {
            "desired": self.desired.ids,
            "standbys": standbys,
            "unfit": self.unfit,
            "remembered": self.remembered,
        }

    def restore(self, state: State, alerting: Model | None, find: Find) -> None:
        """It goes on without any other model that is lost."""
        self.alerting, self.desired = alerting, DesiredModels.found(state["desired"], find)
        self.unfit, self.remembered = state["unfit"], state["remembered"]
        self.standbys = {
            id: Standby(model, windows, kept_for, tops, StreamingECDF(counts))
            for id, (windows, kept_for, tops, counts) in state["standbys"].items()
            if (model := find(id))
        }

    def _settle(self) -> None:
        standbys = {
            id: each
            for id, each in self.standbys.items()
            if each.kept_for or id in self.desired.ids
        }
        for model in self.desired.models:
            if model.id not in standbys:
                standbys[model.id] = Standby(model)
        for id in self.refused:
            standbys.pop(id, None)
        if self.alerting:
            standbys.pop(self.alerting.id, None)
        self.standbys = standbys
        named = [each.id for each in self.models]
        earlier = [id for id in self.remembered if id not in named]
        self.remembered = [*earlier, *named][-MOST_REMEMBERED:]
