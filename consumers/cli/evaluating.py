"""The `evaluate` command."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

from rich import box
from rich.table import Table

from eddywatch.consumers.cli import files
from eddywatch.consumers.cli.formats import CASES, REPORT, write_report
from eddywatch.consumers.cli.outputs import writing
from eddywatch.consumers.cli.rule_hits import print_hits, rules_in
from eddywatch.consumers.cli.screen import print_json, show_logs, stdout, track
from eddywatch.consumers.engine.setup import explaining_out_of_memory, recipe_of
from eddywatch.consumers.evaluation import TEST_MARK, VALIDATION_MARK, Backtest, Evaluation
from eddywatch.consumers.report import Report
from eddywatch.consumers.report.text import metric
from eddywatch.consumers.settings import Settings
from eddywatch.stream.errors import EddywatchError

_HEADINGS = {
    "average_precision": "AP",
    "roc_auc": "AUC",
    "precision": "prec.",
    "recall": "recall",
    "f1": "F1",
    "weighted_f1": "w. F1",
    "accuracy": "acc.",
    "precision_at_budget": "at budget",
}
_BASELINES = {"degree": "degree alone", "lightgbm": "LightGBM"}


@explaining_out_of_memory()
def evaluate_file(
    settings: Settings,
    paths: Sequence[Path],
    as_json: bool,
    report_path: Path | None,
    cases_path: Path | None,
    inputs: list[Path],
) -> None:
    show_logs()
    rules = rules_in(settings)
    with (
        writing({REPORT: report_path, CASES: cases_path}, inputs, paths) as outputs,
        files.open_history(paths, settings) as history,
    ):
        if not history.labelled:
            raise EddywatchError(
                f"{history.name} has no labels to measure against. --label names their column."
            )
        files.tell_rejects(history)
        window_us = files.window_for(history, settings.window)
        files.tell_label_delay(history, recipe_of(settings, window_us).label_delay_us)
        validation, test = (
            history.quantile_us(mark) // window_us for mark in (VALIDATION_MARK, TEST_MARK)
        )
        backtest = Backtest(
            partial(history.windows, window_us), settings, window_us, (validation, test), track
        )
        report = Report(f"{files.title(history)}: the test period", window_us)
        evaluation = backtest.run(report.add, rules)
        write_report(report, outputs, _rows(evaluation))
    if as_json:
        print_json(asdict(evaluation))
    else:
        _print(evaluation)


def _rows(evaluation: Evaluation) -> list[dict[str, str | float]]:
    return [
        {
            "detector": _BASELINES.get(name, name),
            **{_HEADINGS[key]: value for key, value in measures.items()},
        }
        for name, measures in evaluation.results.items()
    ]


def _print(evaluation: Evaluation) -> None:
    tested = f"labelled transactions, {evaluation.fraud:,} of them fraud"
    if evaluation.only_fraud_is_labelled:
        tested = f"transactions, {evaluation.fraud:,} labelled fraud and the rest taken for clean"
    stdout.print(
        f"Tested from {evaluation.test_from} on {evaluation.transactions:,} {tested}. Trained"
        f" {'with' if evaluation.trained_with_labels else 'without'} labels."
    )
    table = Table("", *_HEADINGS.values(), box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0))
    for row in _rows(evaluation):
        if row["detector"] == _BASELINES["degree"]:
            table.add_section()
        table.add_row(str(row["detector"]), *(metric(row[each]) for each in _HEADINGS.values()))
    stdout.print(table)
    if math.isnan(evaluation.results["blend"]["f1"]):
        stdout.print(
            "n/a: the validation period's known labels lack a class, so no threshold is set."
        )
    stdout.print(
        "AP: average precision. prec., recall, F1: of fraud, at the validation period's best F1.\n"
        "at budget: precision among as many top scores as the budget pays for.\n"
        f"The service would have raised {evaluation.alerts:,} alerts,"
        f" {evaluation.alerts_on_fraud:,} of them on fraud."
    )
    print_hits(evaluation.rules, stdout)
