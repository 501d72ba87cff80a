"""Checks how the latest records of each topic would be read."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from eddywatch.consumers.check.fields import advise_mapping
from eddywatch.consumers.check.findings import Finding
from eddywatch.consumers.kafka.batch import Record
from eddywatch.consumers.kafka.outcomes import FUTURE_TIME
from eddywatch.consumers.settings import Settings
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.rates import Rates
from eddywatch.stream.reading import DecodedTransactions, Reject, TransactionDecoder
from eddywatch.stream.reading.contents import Contents
from eddywatch.stream.reading.label_messages import LabelDecoder
from eddywatch.stream.reading.rejects import show
from eddywatch.stream.times import DAY_US, HOUR_US, MINUTE_US, SECOND_US, format_instant

Sample: TypeAlias = Iterable[tuple[str, Record]]

EXAMPLES = 3


def check_transactions(
    settings: Settings, sample: Sample, now_us: int, rates: Rates | None = None
) -> Iterator[Finding]:
    values, positions, written_us = _columns(sample)
    decoded = TransactionDecoder(settings).decode(values, positions, written_us)
    if len(decoded.skipped) == len(values):
        yield Finding("warn", "records", "There are none yet, so the field mapping was not tried.")
        return
    ts_us = decoded.transactions["ts_us"]
    ahead = ts_us > now_us + settings.max_clock_skew
    rejects = decoded.rejects + [
        _from_future(positions[row], time_us, now_us)
        for row, time_us in zip(decoded.kept[ahead].tolist(), ts_us[ahead].tolist(), strict=True)
    ]
    yield _count_usable("records", len(values) - len(decoded.skipped), rejects, _examples(decoded))
    yield from advise_mapping(settings, values)
    try:
        decoded.profile.check(settings)
    except EddywatchError as error:
        yield Finding("fail", "settings", f"`run` would stop: {error}")
    if len(ts_us):
        yield from _contents(settings, decoded, rates)
        yield from _repeated_ids(decoded)
        yield from _clocks(settings, np.array(written_us)[decoded.kept] - ts_us)


def check_labels(settings: Settings, sample: Sample) -> Iterator[Finding]:
    values, positions, written_us = _columns(sample)
    decoded = LabelDecoder(settings).decode(values, positions, written_us)
    if count := len(values) - len(decoded.skipped):
        yield _count_usable("labels", count, decoded.rejects)


def _columns(sample: Sample) -> tuple[list[bytes | None], list[str], list[int]]:
    rows = sorted(sample, key=lambda row: row[1].timestamp)
    return (
        [record.value for _, record in rows],
        [position for position, _ in rows],
        [record.timestamp * 1000 for _, record in rows],
    )


def _count_usable(
    subject: str, count: int, rejects: Sequence[Reject], examples: Sequence[str] = ()
) -> Finding:
    last = {reject.code: reject for reject in rejects}
    causes = [
        f"{times:,} rejected as {code}, such as {last[code].position}: {last[code].message}"
        for code, times in Counter(reject.code for reject in rejects).most_common()
    ]
    return Finding(
        "fail" if 2 * len(rejects) > count else "warn" if rejects else "ok",
        subject,
        f"{count - len(rejects):,} of the latest {count:,} can be used.",
        (*causes, *examples),
    )


def _examples(decoded: DecodedTransactions) -> list[str]:
    rows = decoded.transactions.take(np.arange(len(decoded.kept))[-EXAMPLES:]).records()
    return ["read as " + ", ".join(_parts(row)) for row in rows]


def _parts(record: dict[str, Any]) -> Iterator[str]:
    for part, value in record.items():
        yield from _parts(value) if isinstance(value, dict) else [f"{part} {show(value)}"]


def _contents(
    settings: Settings, decoded: DecodedTransactions, rates: Rates | None
) -> Iterator[Finding]:
    (contents := Contents(settings)).add(decoded.transactions)
    yield from (Finding("ok", "values", text) for text in contents.facts())
    yield from (Finding("warn", "values", text) for text in contents.doubts(rates))


def _from_future(position: str, ts_us: int, now_us: int) -> Reject:
    text = f"it is dated {format_instant(ts_us)}, and this machine's clock says "
    way_out = "; check both clocks and --timezone, or raise --max-clock-skew"
    return Reject(position, FUTURE_TIME, text + format_instant(now_us) + way_out)


def _repeated_ids(decoded: DecodedTransactions) -> Iterator[Finding]:
    """Warns if over a tenth of the records would be dropped as duplicates. Updates may repeat."""
    new = decoded.transactions.take(~decoded.is_update)
    ids = list(zip(new["id"], new["src"], new["dst"], strict=True))
    if 10 * (repeats := len(ids) - len(set(ids))) > len(ids):
        text = (
            f"{repeats:,} of {len(ids):,} repeat an id between the same accounts, and would be"
            " dropped as duplicates."
            " Map a field that is unique with --id, or set --id none."
        )
        yield Finding("warn", "ids", text)


def _clocks(settings: Settings, delays_us: NDArray[np.int64]) -> Iterator[Finding]:
    """Checks the delays from each transaction's own time to Kafka's time for its record."""
    usual_us = int(np.median(delays_us))
    zones, rest_us = divmod(usual_us + MINUTE_US, HOUR_US // 2)
    gap = f"Times are usually {_roughly(abs(usual_us))} {'before' if usual_us > 0 else 'after'}"
    gap += " Kafka's own for the same records."
    if 0 < abs(zones) <= 28 and rest_us < 2 * MINUTE_US:
        yield Finding("warn", "clocks", f"{gap} That looks like a time zone: check --timezone.")
    elif usual_us < -MINUTE_US:
        yield Finding("warn", "clocks", f"{gap} Check the senders' clocks.")
    elif usual_us > settings.grace:
        advice = "Unless this is history, check --ts, or raise --grace above that delay."
        yield Finding("warn", "clocks", f"{gap} {advice}")
    elif 100 * (slow := int((delays_us > settings.grace).sum())) > len(delays_us):
        text = f"{slow:,} of {len(delays_us):,} took longer than --grace to reach Kafka"
        yield Finding(
            "warn", "clocks", f"{text}, up to {_roughly(delays_us.max())}: they are late."
        )
    else:
        yield Finding("ok", "clocks", "Times agree with Kafka's own for the same records.")


def _roughly(duration_us: int) -> str:
    units = {"d": DAY_US, "h": HOUR_US, "m": MINUTE_US, "s": SECOND_US}
    unit = next((name for name, unit_us in units.items() if duration_us >= unit_us), "s")
    return f"{duration_us / units[unit]:.1f}".removesuffix(".0") + unit
