"""The `replay` command."""

import gc
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from eddywatch.consumers.alerts.allowing import AllowList
from eddywatch.consumers.alerts.screening import is_by_rule
from eddywatch.consumers.cli import files
from eddywatch.consumers.cli.formats import (
    CASES,
    REJECTS,
    REPORT,
    SCORES,
    WITHHELD,
    write_json_lines,
    write_report,
    write_scores,
)
from eddywatch.consumers.cli.interrupts import exiting_on_signals
from eddywatch.consumers.cli.outputs import Output, OutputKind, make_stdout_private, writing
from eddywatch.consumers.cli.rule_hits import RULE_HITS, as_json, print_hits, rules_in
from eddywatch.consumers.cli.screen import print_json, say, show_logs, stderr, track
from eddywatch.consumers.engine import Engine
from eddywatch.consumers.engine.result import Result
from eddywatch.consumers.engine.runner import ModelRunner
from eddywatch.consumers.engine.setup import model_and_window, recipe_of
from eddywatch.consumers.engine.sharded import ShardedRunner
from eddywatch.consumers.engine.window_pass import window_pass_thread
from eddywatch.consumers.evaluation.rule_hits import RuleHits
from eddywatch.consumers.report import Report
from eddywatch.consumers.settings import Settings
from eddywatch.consumers.workers import torchrun
from eddywatch.consumers.workers.joining import joined_under_torchrun
from eddywatch.consumers.workers.launcher import launch
from eddywatch.consumers.workers.worker import WorkerJob
from eddywatch.models.explain.wording import count, span
from eddywatch.models.model import FILE_NAME
from eddywatch.models.rules import RuleSet
from eddywatch.stream.distributed.communicator import Communicator
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.reading import History
from eddywatch.stream.times import DAY_US, format_instant

_PATIENCE_US = 7 * DAY_US  # the leader may be sorting a large file, or waiting for a pager
_OUTPUTS = {"scores": SCORES, "rejects": REJECTS, "withheld": WITHHELD, "rule_hits": RULE_HITS}
_OUTPUTS |= {"report": REPORT, "cases": CASES}


def replay_file(
    settings: Settings, paths: Sequence[Path], named: Mapping[str, Path | None], inputs: list[Path]
) -> None:
    """`named` has each output's path, by its flag."""
    if settings.model:
        inputs = [*inputs, settings.model / FILE_NAME]
    histories = [*paths, settings.prime] if settings.prime else paths
    wanted = {kind: named[flag] for flag, kind in _OUTPUTS.items()}
    if torchrun.has_started_us(settings.workers):
        with (
            joined_under_torchrun(settings.device, _PATIENCE_US) as comm,
            writing({} if comm and comm.rank else wanted, inputs, histories) as outputs,
        ):
            _work(settings, paths, outputs, comm)
        return
    with writing(wanted, inputs, histories) as outputs:
        work = partial(_work, settings, paths, outputs)
        if settings.workers > 1:
            launch(WorkerJob(work, settings.workers, settings.device, _PATIENCE_US))
        else:
            work(None)


def _work(
    settings: Settings,
    paths: Sequence[Path],
    outputs: dict[OutputKind, Output],
    comm: Communicator | None,
) -> None:
    """The leader reads the file and writes the outputs."""
    show_logs()
    runner = ShardedRunner(comm, settings.device) if comm else None
    if comm and comm.rank:
        comm.serve()
    else:
        with exiting_on_signals():
            _replay(settings, paths, outputs, runner)


def _replay(
    settings: Settings,
    paths: Sequence[Path],
    outputs: dict[OutputKind, Output],
    runner: ModelRunner | None,
) -> None:
    make_stdout_private()
    rules = rules_in(settings)
    model, window_us = model_and_window(settings)
    gc.freeze()  # or each batch of rows would set off a walk through all of torch's objects
    thread = window_pass_thread(is_sharded=runner is not None)
    with thread, ExitStack() as stack:  # so files go before any wait
        history = stack.enter_context(files.open_history(paths, settings))
        window_us = files.window_for(history, window_us)
        files.tell_label_delay(history, recipe_of(settings, window_us, model).label_delay_us)
        if history.labelled and not (model and model.supervised):
            say("This model makes no use of labels. `eddywatch train` makes one that does.")
        score_file, withheld_file = (
            stack.enter_context(outputs[kind].open()) if kind in outputs else None
            for kind in (SCORES, WITHHELD)
        )
        if REJECTS in outputs:
            with outputs[REJECTS].open() as file:
                write_json_lines(history.rejects(), file)
        engine = Engine(
            settings,
            window_us,
            model,
            track=track,
            runner=runner,
            background=thread,
            labels_by_id=False,
        )
        if settings.allow_list:
            engine.allow(AllowList.read(settings.allow_list))
        engine.set_rules(rules)
        if settings.prime:
            _prime(engine, settings.prime, settings, window_us, history.first_us)
        totals, report = Counter[str](), Report(files.title(history), window_us)
        shortfall_us = Counter[str]()  # the most of each
        hits = RuleHits(rules)
        for result in engine.push_each(files.tracked_windows(history, window_us, "Scoring")):
            for alert in result.alerts:
                print_json(alert)
            if score_file:
                write_scores(result, score_file, header=not totals)
            if withheld_file:
                write_json_lines(result.held_back, withheld_file)
            if REPORT in outputs or CASES in outputs:
                report.add(result)
            hits.add(result)
            totals.update(_counts(result))
            shortfall_us |= Counter(result.shortfall_us)
        write_report(report, outputs)
        for memory, short_us in shortfall_us.items():
            say(f"Some {memory} were forgotten up to {span(short_us)} too soon. Raise --capacity.")
        only_fraud = bool(history.labelled and not totals["clean"])
        figures = hits.figures(only_fraud_is_labelled=only_fraud)
        if RULE_HITS in outputs:
            outputs[RULE_HITS].write(as_json(figures))
        _summarise(history, totals, rules)
        print_hits(figures, stderr)


def _prime(engine: Engine, path: Path, settings: Settings, window_us: int, until_us: int) -> None:
    with files.open_history([path], settings, History.for_priming) as earlier:
        if earlier.last_us // window_us > until_us // window_us:
            raise EddywatchError(
                f"--prime takes an earlier history, but {path} runs to"
                f" {format_instant(earlier.last_us)}, and the file starts at"
                f" {format_instant(until_us)}."
            )
        files.tell_rejects(earlier)
        for window in files.tracked_windows(earlier, window_us, "Priming"):
            engine.prime(window)


def _counts(result: Result) -> dict[str, int]:
    return {
        "windows": 1,
        "scored": len(result.transactions),
        "duplicates": result.duplicates,
        "alerts": len(result.alerts),
        "by_rule": sum(map(is_by_rule, result.alerts)),
        "clean": int((result.transactions["label"] == 0).sum()),
        "withheld": result.withheld - sum("held_until" in alert for alert in result.alerts),
        "suppressed": result.suppressed,
    }


def _summarise(history: History, totals: Counter[str], rules: RuleSet) -> None:
    files.tell_rejects(history)
    by_rule = f" ({totals['by_rule']:,} by the rules)" if rules else ""
    suppresses = any(rule.action == "suppress" for rule in rules.rules)
    say(
        f"Read {history.read:,}: {totals['scored']:,} scored in"
        f" {count(totals['windows'], 'window')},"
        f" {history.rejected:,} rejected, {totals['duplicates']:,} duplicate,"
        f" {history.skipped:,} skipped. Alerts: {totals['alerts']:,}{by_rule},"
        f" with {totals['withheld']:,} more held back (--withheld says why)"
        f" and {totals['suppressed']:,} stopped by the allow-list{' or a rule' * suppresses}."
    )
