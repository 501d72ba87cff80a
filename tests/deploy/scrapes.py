"""What Prometheus would scrape from a deployment, as input series for promtool."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

HOUR, DAY = 60, 24 * 60  # in minutes, like all times here
Curve = float | Callable[[int], float | None] | None

_LEADERS_GAUGES = {
    "lag_records": 20,
    "watermark_delay_seconds": 6,
    "longest_wait_seconds": 30,
    "backlog": 0,
    "pending_windows": 1,
    'memory_shortfall_seconds{memory="pairs"}': 0,
    "allow_list_broken": 0,
    "rules_broken": 0,
    "rates_broken": 0,
    "withheld_topic_broken": 0,
    "model_refused": 0,
    'score_drift{detector="done"}': 0.05,
    'feature_drift{feature="amount"}': 0.03,
}
_OWN_GAUGES = {"healthy": 1, "ready": 1, "grace_seconds": 5}


@dataclass(frozen=True)
class Story:
    """By default, a healthy deployment. A curve is a constant, or a function of the time."""

    fired: str = ""
    """The alerts that fire at some time, without their prefix."""
    resolved: bool = False
    """None of them fires at the end."""

    window: int = 1
    checkpoint_interval: int = 1
    budget: tuple[float, float] = (0.001, 0)
    """For each transaction, and for each window."""
    started: Curve = 0
    """When the present processes started, or None while none answers."""
    moves: bool = False
    """Each start has new addresses, and a target vanishes with its process."""
    follower_is_up: Curve = True
    can_save: Curve = True

    traffic: Curve = 1000
    labels: Curve = 0
    failed_refits: Curve = 0
    trained_refits: Curve = 0
    unmatched_labels: Curve = 0
    past_a_rules_limit: Curve = 0
    unrated: Curve = 0
    """These seven are counts a minute, and the next five are shares."""
    slow: Curve = 0
    late: Curve = 0
    rejected: Curve = 0
    alerted: Curve = 0.0005
    withheld: Curve = 0
    gauges: Mapping[str, Curve] = field(default_factory=dict)


def input_series(story, labels, workers, step, end):
    times, columns = range(0, end + 1, step), defaultdict(dict)
    for now, (started, counts, saved) in zip(times, _lives(story, times), strict=True):
        for rank in range(workers):
            is_up = started is not None and (not rank or _at(story.follower_is_up, now))
            target = f'{labels},instance="{rank}-{started if story.moves else 0}"'
            if is_up or not story.moves:
                columns[f"up{{{target}}}"][now] = is_up
            if is_up:
                columns[f"process_start_time_seconds{{{target}}}"][now] = started * 60
                for series, value in _page(story, now, counts, saved, rank, workers).items():
                    name, _, own = series.partition("{")
                    columns[f"eddywatch_{name}{{{target},{own or '}'}"][now] = value
    return [
        {"series": series, "values": " ".join(_word(column.get(now)) for now in times)}
        for series, column in columns.items()
    ]


def _lives(story, times):
    """At each time: the last start, the counters since then, and the last checkpoint's time."""
    last_start, waiting, is_dirty = object(), 0, False
    for now in times:
        if (started := _at(story.started, now)) != last_start:
            last_start, counts, saved = started, Counter(), 0
        read = _at(story.traffic, now) * times.step
        rejected = read * _at(story.rejected, now)
        waiting += read - rejected
        counts["read_records_total"] += read
        counts['rejects_total{code="not_json"}'] += rejected
        counts['labels_total{outcome="accepted"}'] += _at(story.labels, now) * times.step
        counts['refits_total{outcome="failed"}'] += _at(story.failed_refits, now) * times.step
        counts['refits_total{outcome="trained"}'] += _at(story.trained_refits, now) * times.step
        for series, curve in (
            ('unmatched_labels_total{code="unknown_id"}', story.unmatched_labels),
            ('rule_withheld_alerts_total{rule="watch_list"}', story.past_a_rules_limit),
            ('unrated_records_total{currency="HUF"}', story.unrated),
        ):
            counts[series] += _at(curve, now) * times.step
        for bound, share in ("1.0", 1 - _at(story.slow, now)), ("10.0", 1), ("+Inf", 1):
            counts[f'arrival_latency_seconds_bucket{{le="{bound}"}}'] += (read - rejected) * share
        scored = 0 if now % story.window else waiting
        waiting -= scored
        counts['records_total{outcome="scored"}'] += scored
        counts["windows_total"] += bool(scored) * max(times.step // story.window, 1)
        counts["late_records_total"] += scored * _at(story.late, now)
        counts["alerts_total"] += scored * _at(story.alerted, now)
        counts["withheld_alerts_total"] += scored * _at(story.withheld, now)
        is_dirty |= bool(read or scored)
        is_due = now - max(saved, started or 0) >= story.checkpoint_interval
        if is_dirty and is_due and _at(story.can_save, now):
            saved, is_dirty = now, False
        yield started, counts, saved


def _page(story, now, counts, saved, rank, workers):
    page = {name: math.floor(count) for name, count in counts.items()}
    page |= _LEADERS_GAUGES | _OWN_GAUGES | {"window_seconds": story.window * 60}
    page |= {name: _at(curve, now) for name, curve in story.gauges.items()}
    if rank:
        page = {name: value if name in _OWN_GAUGES else 0 for name, value in page.items()}
        page |= {name: math.nan for name in page if "_drift" in name}
    return page | {
        'alert_budget{per="transaction"}': story.budget[0],
        'alert_budget{per="window"}': 0 if rank else story.budget[1],
        "checkpoint_interval_seconds": story.checkpoint_interval * 60,
        "checkpoint_timestamp_seconds": saved * 60,
        f'worker_info{{rank="{rank}",workers="{workers}"}}': 1,
    }


def _at(curve, now):
    return curve(now) if callable(curve) else curve


def _word(value):
    return "stale" if value is None else "NaN" if math.isnan(value) else repr(float(value))
