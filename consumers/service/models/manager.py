"""The service's dealings with models: which are desired, keeping them, and telling how they do."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from eddywatch.consumers.engine.rollout import TRIAL_WINDOWS, DesiredModels
from eddywatch.consumers.service.context import Context, Stopped
from eddywatch.consumers.service.periodic import Periodic
from eddywatch.consumers.service.pipeline import Pipeline
from eddywatch.consumers.storage.checkpoint_file import Damaged
from eddywatch.models.model import Model

_PAUSE_S = 0.05

logger = logging.getLogger(__name__)


class ModelManager:
    """The service's keeper of models: it follows their sources, saves them and reports on them."""

    def __init__(self, context: Context) -> None:
        self._context, self._source, self._metrics = context, context.models, context.metrics
        self._looks = Periodic[DesiredModels](context)
        self.desired = DesiredModels()
        """What the pipeline should run, as of the last look."""

        self._refitted: Model | None = None
        self._told: set[str] = set()
        self._kept: set[str] = set()

    def open(self, pipeline: Pipeline) -> None:
        """For a pipeline that has just been recovered."""
        self._context.refits.open(pipeline.engine)
        self.desired = self._desired_for(pipeline)

    def look(self, pipeline: Pipeline) -> None:
        """At the models' files, and after the refits. It does not wait while a model is loaded."""
        if desired := self._looks.poll(partial(self._look, pipeline)):
            self.desired = desired
            self._show_refusal(pipeline)

    def await_refit(self, pipeline: Pipeline) -> None:
        """Waits until the refit that is due is `desired`, or has failed, or a stop comes."""
        self.desired = self._looks.finish() or self.desired
        if self.desired.ids[0] == pipeline.engine.rollout.desired.ids[0]:  # else a look has got it
            with suppress(Stopped):
                self._refitted = self._context.refits.wait(pipeline.engine, self._pause)
                self.desired = self._desired_for(pipeline)

    def close(self) -> None:
        """Waits for the look in hand, so that nothing else meets it at the models' source."""
        self._looks.finish()

    def keep(self, pipeline: Pipeline) -> None:
        """Saves each model that the state names, unless it is saved already."""
        for model in pipeline.engine.rollout.models:
            self._context.storage.save_model(model)

    def take_stock(self) -> None:
        """Notes the models that earlier processes left, for `tidy`. Call it before a commit: if
        that succeeds, none of them is a successor's."""
        self._kept = set(self._context.storage.model_ids())

    def tidy(self, pipeline: Pipeline) -> None:
        """Once the pipeline's state is committed, removes the models that it has forgotten."""
        before, self._kept = self._kept, set(pipeline.engine.rollout.remembered)
        for model_id in before - self._kept:
            self._context.storage.remove_model(model_id)

    def show(self, pipeline: Pipeline) -> None:
        """Once the pipeline's state is committed."""
        engine = pipeline.engine
        self._metrics.show_model(pipeline.model_id, str(engine.device), engine.warm_up_progress)
        self._metrics.models.show(engine.rollout.challenger, engine.drift)
        self._show_refusal(pipeline)
        news = dict(_status(pipeline))
        for line, level in news.items():
            if line not in self._told:
                logger.log(level, "%s", line)
        self._told = set(news)

    def _look(self, pipeline: Pipeline) -> DesiredModels:
        self._source.look()
        self._refitted = self._context.refits.poll(pipeline.engine) or self._refitted
        desired = self._desired_for(pipeline)
        for model in desired.models:  # so that `keep` finds them saved
            self._context.storage.save_model(model)
        return desired

    def _pause(self) -> None:
        self._context.stop.wait(_PAUSE_S)
        self._context.still("refitting")

    def _desired_for(self, pipeline: Pipeline) -> DesiredModels:
        in_force = pipeline.engine.rollout.desired
        return self._source.desired(
            DesiredModels(self._refitted or in_force.model, in_force.shadow)
        )

    def _show_refusal(self, pipeline: Pipeline) -> None:
        self._metrics.models.refused.set(
            bool(self._source.refusal or pipeline.engine.rollout.refused)
        )


def find_model(context: Context, model_id: str) -> Model | None:
    """Among those that were kept, or else those that are offered now."""
    try:
        return context.storage.load_model(model_id)
    except Damaged:
        offered = {each.id: each for each in context.models.desired(DesiredModels()).models}
    if model_id not in offered:
        logger.warning("Model %s is not in --state-dir, so this goes on without it", model_id)
    return offered.get(model_id)


def _status(pipeline: Pipeline) -> Iterable[tuple[str, int]]:
    engine, rollout = pipeline.engine, pipeline.engine.rollout
    for each, cause in rollout.refused.items():
        yield f"Model {each} is refused: {cause}", logging.ERROR
    if not (model := rollout.alerting):
        percent = int(engine.warm_up_progress * 10) * 10
        yield (
            f"Warming up, {percent}%: it trains at 100%, then scores what it has held",
            logging.INFO,
        )
        return
    yield f"Scoring with model {model.id} on {engine.device}", logging.INFO
    if not (model.scores_on_arrival or model.memory):  # only a model of format 1 has no memory
        cause = f"Model {model.id} is from release 0.1.0, and alerts only when a window closes"
        yield f"{cause}. Training again adds an arrival model.", logging.WARNING
    incoming, shadow = rollout.desired.ids
    if incoming in rollout.standbys:
        yield f"Model {incoming} takes over once it has run {TRIAL_WINDOWS} windows", logging.INFO
    if shadow in rollout.standbys:
        yield f"Model {shadow} runs as the shadow", logging.INFO
    if engine.threshold_is_set_aside:
        cause = "--alert-threshold was chosen for a model whose scores mean something else"
        yield f"{cause}, so model {model.id} alerts within the budget", logging.WARNING
