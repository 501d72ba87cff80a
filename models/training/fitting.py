"""Training a whole model, through the same graph and the same detectors that serve it."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from eddywatch.models.arrival.detector import ArrivalDetector
from eddywatch.models.arrival.ensemble import ArrivalEnsemble
from eddywatch.models.arrival.model import ArrivalModel, scheme_finder
from eddywatch.models.association import Association
from eddywatch.models.base_detector import BaseDetector
from eddywatch.models.detector import AccountDetector, StreamDetector
from eddywatch.models.ensemble.drift import SETTLING_WINDOWS, Drift, drift_sample, steady_features
from eddywatch.models.ensemble.ensemble import Ensemble
from eddywatch.models.ensemble.fusion import Logistic, ScoreFusion
from eddywatch.models.labelled_rows import ROWS_KEPT, LabelledRows
from eddywatch.models.model import Model
from eddywatch.models.patterns.shared_entity import SharedEntity
from eddywatch.models.seeding import seeded
from eddywatch.models.training.arrival import ArrivalTraining
from eddywatch.models.training.lessons import Course, Lessons
from eddywatch.models.training.plan import MOST_WINDOWS, Plan
from eddywatch.models.training.recipe import Recipe, Track, Windows, untracked
from eddywatch.models.training.run import TrainingRun, planted_labels
from eddywatch.models.training.stacking import stack, stack_planted
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.field_lists import ENTITY
from eddywatch.stream.graph.snapshot import Snapshot
from eddywatch.stream.transactions import EDGE_LIFETIME

log = logging.getLogger(__name__)

_CALIBRATION_WINDOWS = 100  # several times as many as a calibration remembers
_LEAD_IN_WINDOWS = 2 * EDGE_LIFETIME  # for the detectors' state to settle before scores count
_FEWEST_OF_EACH_CLASS = 50  # for a fusion to be learned
_ENOUGH_ROWS = 20_000  # fewer hold so few schemes that each refit's scores get another scale
_TEACHING = Course(validates=False, share=0.3, payments=10_000, rows=400_000)
_VALIDATION = Course(validates=True, share=0.15, payments=3_000, rows=150_000)


def train(windows: Windows, recipe: Recipe, plan: Plan, track: Track = untracked) -> Model:
    """Trains every detector of the recipe, and the fusion of their scores.

    The same windows and recipe give the same model, on one machine's CPU.

    Args:
        windows: A function that gives the windows afresh, in order, since training passes over
            them several times.
        recipe: What to train.
        plan: Which windows train and which validate, from `Plan.of` the same windows.
        track: Shows progress, as `track(items, task, total)`, and gives the items back.

    Example:
        >>> from eddywatch.stream.times import DAY_US
        >>> from eddywatch.stream.transactions import Transactions, Window
        >>> def windows():
        ...     for day in range(3):
        ...         yield Window(day, Transactions.of([f"t{day}"], ["A"], ["B"], day * DAY_US, 9.5))
        >>> recipe = Recipe(DAY_US, label_delay_us=0, detectors=("dominant", "patterns"))
        >>> model = train(windows, recipe, Plan.of(windows, use_labels=False))
        >>> model.detectors[:3], model.supervised
        (('dominant', 'cycle', 'chain'), False)
    """
    recipe, detectors = recipe.for_sizes(plan.sizes), recipe.new_detectors()
    if plan.latest and not any(isinstance(each, ArrivalModel) for each in detectors):
        plan = plan.latest
    detectors = _able(detectors, plan)
    if not detectors:
        raise EddywatchError("Without labels, none of these detectors can learn. Name another.")
    for name in sorted(recipe.options.keys() - {each.name for each in detectors}):
        log.warning("The options for %s are ignored: it is not among the detectors to train.", name)
    hops = max((each.hops for each in detectors if isinstance(each, AccountDetector)), default=0)
    lessons, on_arrival = Lessons(windows, recipe, plan), ArrivalEnsemble(detectors)
    run = TrainingRun(windows, recipe, plan, lessons, track, hops)
    arrival = ArrivalTraining(on_arrival, windows, recipe, plan, lessons, track)
    labelled, latest = run.plan.labelled, run.plan.studied[-_CALIBRATION_WINDOWS:][0]
    with seeded(recipe.seed), torch.enable_grad():
        of_arrivals = arrival.fit() if on_arrival.detectors else None
        samples = _sample(detectors, run)
        detectors = _fit(detectors, samples, run)
        start = run.plan.validation_from if labelled else latest
        fusion, drift = _calibrate(detectors, run, start, of_arrivals)
        ensemble = Ensemble(detectors, run.scaler)
        if plan.labelled:
            arrival.catch_up()
            for each in ensemble.of_window if labelled else ():
                each.catch_up(samples[each.name], run)
            snapshots = run.snapshots("Taking histograms", latest - _LEAD_IN_WINDOWS)
            passed = _signals(snapshots, detectors, run, latest)
            settled = [
                drift_sample(snapshot, raw, drift.features)
                for snapshot, raw, has_settled in passed
                if has_settled
            ]
            drift = Drift.since(drift.signals, drift.features, settled)
    parts = ensemble, fusion, drift, of_arrivals
    settings = recipe.window_us, recipe.label_delay_us, recipe.memory
    return Model.of(*parts, *settings, plan.fingerprint, plan.fields)


def _able(detectors: Sequence[BaseDetector], plan: Plan) -> list[BaseDetector]:
    """Those that have what they need."""
    able = [
        each
        for each in detectors
        if not each.needs_labels
        or (plan if isinstance(each, ArrivalModel) else plan.of_latest).labelled
    ]
    has_finder = any(each.name == scheme_finder(plan.labelled) for each in able)
    has_entities = any(column.startswith(ENTITY) for column in plan.fields)
    lacking = (Association,) * (not has_finder) + (SharedEntity,) * (not has_entities)
    return [each for each in able if not isinstance(each, lacking)]


def _sample(detectors: Sequence[BaseDetector], run: TrainingRun) -> dict[str, list[Any]]:
    """The passes from which each detector of the window pass keeps what it needs."""
    ensemble = Ensemble(_without_unread(detectors, run), run.scaler)
    samples: dict[str, list[Any]] = {each.name: [] for each in ensemble.of_window}
    taught = [each for each in ensemble.of_window if _takes_lessons(each, run)]
    for snapshot in run.snapshots("Building the graph"):
        inputs = ensemble.inputs(snapshot)
        run.survey(inputs)
        for each in ensemble.of_window:
            if each not in taught:
                samples[each.name].append(each.sample(inputs, run))
    run.scaler.fit(torch.cat([part.own() for part in run.subgraphs.unlabelled]))
    rounds = run.planted("Planting schemes", _TEACHING) if taught else ()
    for snapshot in chain.from_iterable(rounds):
        inputs = ensemble.inputs(snapshot)
        run.subgraphs.take_labelled(snapshot, run.labels_of(inputs))
        for each in taught:
            samples[each.name].append(each.sample(inputs, run))
    return samples


def _without_unread(detectors: Sequence[BaseDetector], run: TrainingRun) -> list[BaseDetector]:
    """With labels, no sample needs the arrival models' scores unless a detector `reads` them."""
    read = {name for each in detectors for name in each.reads}
    needed = [each for each in detectors if not isinstance(each, ArrivalModel) or each.name in read]
    return needed if needed and run.plan.labelled else [*detectors]


def _takes_lessons(detector: BaseDetector, run: TrainingRun) -> bool:
    return detector.learns_from_schemes and not run.plan.labelled


def _fit(
    detectors: Sequence[BaseDetector], samples: dict[str, list[Any]], run: TrainingRun
) -> list[BaseDetector]:
    """Gives those that could learn. Account detectors are quick, and share one progress bar."""
    quick = [each for each in detectors if isinstance(each, AccountDetector)]
    tracked = run.track(quick, "Fitting the static detectors", len(quick))
    has_learned = {each.name: each.fit(samples[each.name], run) for each in tracked}
    slow = [each for each in detectors if isinstance(each, StreamDetector) and each not in quick]
    has_learned |= {each.name: each.fit(samples[each.name], run) for each in slow}
    failed = [name for name, outcome in has_learned.items() if outcome is False]
    if len(failed) == len(detectors):
        raise EddywatchError(f"No detector could learn from this history: {', '.join(failed)}.")
    for name in failed:
        log.warning("%s could not learn from this history, so the model goes without it.", name)
    return [each for each in detectors if each.name not in failed]


def _calibrate(
    detectors: Sequence[BaseDetector], run: TrainingRun, start: int, of_arrivals: ScoreFusion | None
) -> tuple[ScoreFusion, Drift]:
    """On the windows from `start` on. With labels those are the ones that validate.

    A regression that they cannot teach is taken from the arrival pass's fusion.
    """
    plan, signals = run.plan, tuple(each.signal for each in detectors)
    limit = ROWS_KEPT // sum(index >= start for index in plan.indexes)
    past, labelled, for_drift, steady = [], [], [], steady_features(run.recipe.features)
    snapshots = run.snapshots("Calibrating", start - _LEAD_IN_WINDOWS)
    for snapshot, raw, has_settled in _signals(snapshots, detectors, run, start):
        past.append(raw[:, torch.randperm(raw.shape[1])[:limit]])
        if has_settled:
            for_drift.append(drift_sample(snapshot, raw, steady))
        if plan.labelled:
            labelled.append(LabelledRows.drawn(raw.T, plan.labels_of(snapshot), limit))
    logistic, planted = of_arrivals.widened(signals) if of_arrivals else (None, None)
    logistic = stack(signals, LabelledRows.join(labelled)) if plan.labelled else logistic
    planted = _fuse_planted(detectors, run, start) or planted
    fusion = ScoreFusion.calibrated(signals, torch.cat(past, 1), logistic, planted)
    return fusion, Drift.since(signals, steady, for_drift)


def _fuse_planted(
    detectors: Sequence[BaseDetector], run: TrainingRun, start: int
) -> Logistic | None:
    """On the windows from `start` on. Where those are thin, it goes further back, and without the
    graph networks, which take too long for each window."""
    plan, fused = run.plan, run.lessons.fused(detectors)
    first = plan.indexes[-MOST_WINDOWS:][0]
    is_thin = plan.transactions_from(start) < min(_ENOUGH_ROWS, plan.transactions_from(first) / 2)
    if is_thin and any(isinstance(each, Association) for each in fused):
        fused = [each for each in fused if isinstance(each, ArrivalDetector | Association)]
        start = first
    if not fused:
        return None
    parts, limit = [], ROWS_KEPT // sum(index >= start for index in plan.indexes)
    for snapshots in run.planted("Fusing the scores", _VALIDATION, start - _LEAD_IN_WINDOWS):
        for snapshot, raw, _ in _signals(snapshots, fused, run, start):
            parts.append(LabelledRows.drawn(raw.T, planted_labels(snapshot), limit))
    examples = LabelledRows.join(parts)
    if examples.labels.bincount(minlength=2).min() < _FEWEST_OF_EACH_CLASS:
        return None
    own, signals = (tuple(each.signal for each in these) for these in (fused, detectors))
    return stack_planted(own, examples, run.lessons.finder).among(own, signals)


def _signals(
    snapshots: Iterable[Snapshot], detectors: Sequence[BaseDetector], run: TrainingRun, start: int
) -> Iterator[tuple[Snapshot, Tensor, bool]]:
    """Each snapshot from `start` on, its signals [detectors, new], and whether the detectors have
    settled."""
    ensemble = Ensemble(detectors, run.scaler)
    for count, snapshot in enumerate(snapshots):
        output = ensemble.score(snapshot)
        ensemble.advance(output)
        if snapshot.index >= start:
            yield snapshot, torch.stack([*output.signals.values()]), count >= SETTLING_WINDOWS
