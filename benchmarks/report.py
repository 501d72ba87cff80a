"""The report: how well its schemes match the simulator's, and what a long list of cases costs.

python -m benchmarks.report [--alerts alerts.jsonl]
"""

import re
import time
import tracemalloc
from collections import Counter
from pathlib import Path

import orjson

from benchmarks.tables import parser
from benchmarks.towns import town
from eddywatch.consumers.kafka.alert_messages import Alert
from eddywatch.consumers.report import Report
from eddywatch.consumers.report.schemes import LabelledSchemes

_NAME = re.compile(rb'\b([AT]-|case-|alert_id":")\w\w')  # the start of a simulated one


def schemes(seeds: int) -> None:
    """Compares the schemes that are inferred from labels with those that were planted."""
    totals = Counter[str]()
    for seed in range(seeds):
        windows, scheme_of = town(seed)
        inferred, planted = LabelledSchemes(), []
        for rows in (window.transactions for window in windows):
            inferred.add(rows)
            planted += [scheme_of[id] for id in rows["id"][rows["label"] == 1]]
        overlaps = {*zip(planted, inferred.membership().tolist(), strict=True)}
        parts, sources = (Counter(each) for each in zip(*overlaps, strict=True))
        totals.update(
            planted=len(parts),
            inferred=len(sources),
            exact=sum(parts[true] == 1 == sources[found] for true, found in overlaps),
            split=sum(each > 1 for each in parts.values()),
            mixed=sum(each > 1 for each in sources.values()),
        )
    print(dict(totals))


def size(alerts: Path, cases: int, out: Path) -> None:
    """Writes a long report, from copies of the alerts that `replay` printed for a town."""
    copies = _copies(alerts.read_bytes(), cases)
    tracemalloc.start()
    report = Report(f"{cases:,} cases")
    report.add_alerts(copies)
    held_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    started_s = time.process_time()
    page_bytes = out.write_bytes(report.html().encode())
    print(
        f"{len(report.cases):,} cases, {len(copies):,} alerts: {held_bytes / 1e6:.0f} MB held,"
        f" a page of {page_bytes / 1e6:.0f} MB in {time.process_time() - started_s:.1f} s"
    )


def _copies(lines: bytes, cases: int) -> list[Alert]:
    """Those alerts again and again under other names, until they make so many cases."""
    copies, case_ids = [], set[str]()
    renamed = (_NAME.sub(rb"\g<1>%02x" % copy, lines) for copy in range(cases))
    for alert in (orjson.loads(line) for each in renamed for line in each.splitlines()):
        case_ids.add(alert["case_id"])
        if len(case_ids) > cases:
            break
        copies.append(alert)
    return copies


def main() -> None:
    options = parser(__doc__, data=False)
    options.add_argument("--alerts", type=Path, help="measure a long report, and not the schemes")
    options.add_argument("--cases", type=int, default=10_000)
    options.add_argument("--out", type=Path, default="large.html")
    given = options.parse_args()
    if given.alerts:
        size(given.alerts, given.cases, given.out)
    else:
        schemes(given.seeds)


if __name__ == "__main__":
    main()
