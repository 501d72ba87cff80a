"""The arrival model."""

from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from eddywatch.models.arrival.cascade import Cascade
from eddywatch.models.arrival.detector import ArrivalDetector, Evidence
from eddywatch.models.arrival.examples import ArrivalExamples, tabulate
from eddywatch.models.arrival.kinds import KindClassifier
from eddywatch.models.base_detector import Attribution
from eddywatch.models.boosting import Trees
from eddywatch.models.labelled_rows import LabelledRows
from eddywatch.models.profile_inputs import ProfileInputs
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.features import with_party
from eddywatch.stream.state import State
from eddywatch.stream.store.batch import Batch
from eddywatch.stream.store.features import ARRIVAL_FEATURES, KNOWN_FRAUD
from eddywatch.stream.tensors import which
from eddywatch.stream.typologies.roles import Chances

_FEATURE_FRACTION = 0.6  # for each tree. With less, too many would lack the amount.


class ArrivalModel(ArrivalDetector):
    """Boosted trees on the arrival features, the patterns' evidence and the profiles.

    With labels its score is the log-odds of fraud. Without, it is the log-likelihood ratio of being
    part of a planted scheme.
    """

    name = stage = "arrival"
    kind = "log_odds"
    is_primary = learns_from_schemes = True

    _model: Trees | Cascade
    _features: tuple[str, ...]
    _patterns: list[str]
    _profiles: ProfileInputs
    _kinds: KindClassifier | None = None

    def score(self, batch: Batch, patterns: Evidence) -> NDArray[np.float32]:
        return self._at_worst(self._rows(batch, patterns))[1].numpy()

    def fit(self, examples: ArrivalExamples) -> None:
        self._features, self._patterns = ARRIVAL_FEATURES, examples.patterns
        self.reads_patterns, self._profiles = bool(self._patterns), examples.profiles
        if self.name == scheme_finder(examples.labelled):
            is_evidence = [party == "pattern" for party, _ in self._columns]
            self._model = Cascade.fit(examples.planted, examples.seed, is_evidence)
            planted = examples.planted.rows[examples.planted.labels == 1].numpy()
            self._kinds = KindClassifier.fit(planted, examples.planted_kinds, examples.seed)
        else:
            assert examples.validation
            self._model = self._boosted(examples.teaching, examples.validation, examples.seed)

    def catch_up(self, examples: ArrivalExamples) -> None:
        if isinstance(self._model, Trees) and examples.validation:
            everything = LabelledRows.join([examples.teaching, examples.validation])
            self._model = self._boosted(everything, self._model.rounds, examples.seed)

    def weights(self) -> State:
        model = self._model
        learned: State = (
            {"trees": model.text} if isinstance(model, Trees) else {"cascade": model.state()}
        )
        inputs = {"features": self._features, "patterns": self._patterns}
        learned |= {"kinds": self._kinds.state()} if self._kinds else {}
        return learned | inputs | {"profiles": self._profiles.names}

    def load(self, weights: State, device: torch.device) -> None:
        if unknown := [name for name in weights["features"] if name not in ARRIVAL_FEATURES]:
            raise EddywatchError(
                "The arrival model reads features that this release does not compute:"
                f" {', '.join(unknown)}. Use the release that trained it, or train again."
            )
        self._model = (
            Trees(weights["trees"]) if "trees" in weights else Cascade.restored(weights["cascade"])
        )
        self._features, self._patterns = (*weights["features"],), [*weights["patterns"]]
        self._profiles = ProfileInputs.restored(weights["profiles"])
        self._kinds = KindClassifier.restored(weights["kinds"]) if "kinds" in weights else None
        self.reads_patterns = bool(self._patterns)

    def attribute(self, batch: Batch, patterns: Evidence) -> Attribution:
        return self.interpret(batch, patterns)[0]

    def interpret(self, batch: Batch, patterns: Evidence) -> tuple[Attribution, list[Chances]]:
        """`attribute`, and each row's kind if it is fraud. Labels teach no kinds."""
        rows = self._rows(batch, patterns)
        kinds = [*map(self._kinds, rows.numpy())] if self._kinds else []
        rows = self._at_worst(rows)[0] if self._to_hide else rows
        return Attribution(self._columns, self._model.contributions(rows)), kinds

    @cached_property
    def _columns(self) -> tuple[tuple[str, str], ...]:
        of_patterns = (("pattern", name) for name in (*self._patterns, "strongest"))
        return *map(with_party, self._features), *of_patterns, *self._profiles.causes

    def _boosted(self, examples: LabelledRows, until: LabelledRows | int, seed: int) -> Trees:
        rising = self._profiles.rising
        rising = [False] * (len(self._columns) - len(rising)) + rising
        return Trees.fit(examples, until, seed, rising, feature_fraction=_FEATURE_FRACTION)

    def _at_worst(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Each row as it scores highest, with either account's known fraud or without, and that
        score. From mules that were used once, trees learn that known fraud makes an account safe.
        """
        scores, worst = self._model(rows), rows.clone() if self._to_hide else rows
        for columns in self._to_hide:
            places = which(rows[:, columns].any(1))
            hidden = rows[places].index_fill_(1, columns, 0)
            is_higher = (others := self._model(hidden)) > scores[places]
            scores[places[is_higher]], worst[places[is_higher]] = (
                others[is_higher],
                hidden[is_higher],
            )
        return worst, scores

    @cached_property
    def _to_hide(self) -> list[Tensor]:
        """The columns of the sender's known fraud, of the receiver's, and of both."""
        if isinstance(self._model, Cascade):  # which has seen none
            return []
        known = {at: name for at, name in enumerate(self._features) if name in KNOWN_FRAUD}
        return [
            torch.tensor([at for at, name in known.items() if not name.startswith(shown)])
            for shown in (("receiver",), ("sender",), ())
        ]

    def _rows(self, batch: Batch, patterns: Evidence) -> Tensor:
        evidence = {name: patterns[name] for name in self._patterns}
        return torch.from_numpy(tabulate(batch, evidence, self._profiles, self._features))


class SchemeModel(ArrivalModel):
    """The arrival model that planted schemes teach, beside the one that labels do.

    Labels cannot speak for a kind of fraud that they never covered, as chargebacks do not cover
    laundering.
    """

    name = "schemes"
    needs_labels = True


def scheme_finder(labelled: bool) -> str:
    """The detector that scores on arrival by what planted schemes taught it."""
    return SchemeModel.name if labelled else ArrivalModel.name
