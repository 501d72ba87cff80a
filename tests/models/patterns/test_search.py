"""The compiled searches against plain references, on streams in which no bound applies."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eddywatch.models.explain.evidence import legs_at
from eddywatch.models.patterns import MOST_LEGS
from eddywatch.stream.store.sizes import recent
from eddywatch.stream.store.store import GraphStore
from eddywatch.stream.times import DAY_US, HOUR_US
from tests.models.patterns.built_in import PATTERNS, scores
from tests.models.patterns.interpreted import interpreted, search
from tests.models.patterns.reference import Reference
from tests.models.patterns.town import background
from tests.streams import FIRST, Row, arrive, transactions_of

AT_ONE_ACCOUNT = ["fan_in", "fan_out", "gather_scatter", "structuring", "pass_through"]
ENDS = "src", "dst"
QUIET = [each for day in range(-8, 0) for each in background(day + 8)[:6]]
"""Eight days of other accounts' small payments, so that bursts count and sums are large."""


def tangle(seed, size=70):
    """Schemes that cross among a few accounts, with dust, parts, refunds and times out of order."""
    random, rows, ts_us = np.random.default_rng(seed), list(QUIET), (FIRST + 8) * DAY_US
    accounts, src, amount = random.choice([7, 12, 25]), 0, 9000.0
    has_gaps = random.random() < 0.3

    def pay(src, dst, amount):
        nonlocal ts_us
        ts_us += int(random.choice([0, 0.1, 1, 5, 200], p=[0.1, 0.4, 0.3, 0.19, 0.01]) * HOUR_US)
        late_us = int(random.random() < 0.05) * 3 * HOUR_US
        amount *= random.uniform(0.97, 1) * (np.nan if has_gaps and random.random() < 0.1 else 1)
        rows.append(Row(f"t{len(rows)}", f"a{src}", f"a{dst}", ts_us - late_us, amount))

    while len(rows) < len(QUIET) + size:
        dst, others = random.integers(accounts), 100 + random.choice(30, 4, replace=False)
        match random.choice(
            ["on", "again", "odd", "parts", "spread"], p=[0.5, 0.15, 0.2, 0.1, 0.05]
        ):
            case "on":
                pay(src, dst, amount)
                src = dst
            case "again":
                src, amount = dst, random.choice([9900.0, 9000.0, 2000.0, 70.0])
            case "odd":
                pay(random.choice([src, dst]), dst, random.choice([0, -amount, 0.01, 3, 400]))
            case "parts":
                for _ in range(3):
                    pay(src, dst, amount / 3)
                src = dst
            case "spread":
                for ends in [*((src, each) for each in others), *((each, dst) for each in others)]:
                    pay(*ends, amount / 4)
                for each in others[: random.choice([0, 4])]:
                    pay(dst, each + 50, amount / 4)
                src = dst
    return rows


def whole(rows):
    return arrive(GraphStore(DAY_US), transactions_of(rows))


def found_legs(kind, batch):
    """Of every match, however weak, and without the earlier parts."""
    return [tuple(each["legs"][: each["count"]]) for each in PATTERNS[kind].matches(batch)]


def mixed_tangle(seed):
    """The same with stretches in another currency, and failed attempts, some of them retried."""
    random, currency = np.random.default_rng(seed), "EUR"
    rows = [row._replace(currency=currency) for row in QUIET]
    for row in tangle(seed)[len(QUIET) :]:
        currency = random.choice(["EUR", "USD"]) if random.random() < 0.15 else currency
        outcomes = [[False], [True], [True, False]][random.choice(3, p=[0.65, 0.1, 0.25])]
        rows += [row._replace(currency=currency, failed=failed) for failed in outcomes]
    return rows


tangles = st.builds(tangle, st.integers(0, 2**32)) | st.builds(mixed_tangle, st.integers(0, 2**32))


def test_the_streams_have_every_pattern():
    batches = [scores(whole(tangle(seed))) for seed in range(20)]
    assert all(sum((each[kind] > 0).any() for each in batches) >= 3 for kind in PATTERNS)


@given(tangles, st.sampled_from([0.0, 1.0, 700.0, 9000.0, np.nan]))
@settings(max_examples=30)
def test_parts_and_the_walk_over_dust_match_plain_lists(rows, least):
    batch, room = whole(rows), np.empty(len(rows), np.int64)
    reference = Reference(rows, batch)
    for root in reference.payments:
        assert (root.edge["parts"], root.edge["novel"]) == (len(root.parts), root.novel)
        np.testing.assert_allclose(root.edge["total"], root.total)
        for party, role in np.ndindex(2, 2):
            walked = recent(batch.log.edges, root.at, party, role, least, batch.horizon_us, room)
            listed = reference.recent(root, getattr(root, ENDS[party]), ENDS[role], least)
            assert walked.tolist() == [each.at for each in listed]


@given(tangles)
def test_trails_and_their_patterns_match_plain_lists(rows):
    batch = whole(rows)
    reference, evidence, rings = Reference(rows, batch), scores(batch), found_legs("cycle", batch)
    for at, root in enumerate(reference.payments):
        assert root.edge["hops"] == 1 + len(root.trail)
        assert root.edge["funding"] == (at - root.trail[0][0].at if root.trail else 0)
        assert evidence["chain"][at] == pytest.approx(reference.chain(root), abs=1e-3)
        gathered = reference.scatter_gather(root)
        assert evidence["scatter_gather"][at] == pytest.approx(gathered, abs=1e-3)
        if rings[at]:
            assert evidence["cycle"][at] == pytest.approx(
                reference.cycles(root)[rings[at]], abs=1e-3
            )
        surely = reference.cycles_on_best_trails(root).values()
        assert evidence["cycle"][at] >= max(surely, default=0) - 1e-3


@given(tangles)
@settings(max_examples=20)
def test_the_patterns_at_one_account_match_plain_lists(rows):
    batch = whole(rows)
    reference, evidence = Reference(rows, batch), scores(batch)

    def listed(edges, at, party, role, least, horizon_us, room):
        root = reference.payments[at]
        legs = reference.recent(root, getattr(root, ENDS[party]), ENDS[role], least)
        room[: len(legs)] = [each.at for each in legs[: len(room)]]
        return room[: len(legs)]

    for kind in AT_ONE_ACCOUNT:
        for root, legs in zip(reference.payments, found_legs(kind, batch), strict=True):
            assert not legs or legs in reference.instances(kind, root, 10_000)
    with interpreted(recent=listed):
        for kind in AT_ONE_ACCOUNT:
            np.testing.assert_allclose(evidence[kind], search(kind, batch).evidence, atol=1e-3)


@given(tangles, st.lists(st.integers(1, 117), max_size=12, unique=True))
@settings(max_examples=40)
def test_scores_do_not_depend_on_how_the_stream_is_cut_into_batches(rows, cuts):
    store = GraphStore(DAY_US)
    spans = pairwise([0, *sorted(cuts), len(rows)])
    pieces = [scores(arrive(store, transactions_of(rows[start:end]))) for start, end in spans]
    for kind, evidence in scores(whole(rows)).items():
        assert np.concatenate([each[kind] for each in pieces]).tolist() == evidence.tolist()


@given(tangles, st.integers(len(QUIET), 117))
@settings(max_examples=40)
def test_cutting_the_stream_off_changes_no_earlier_score_and_no_legs(rows, count):
    early, late = whole(rows[:count]), whole(rows).take(np.arange(count))
    for pattern in PATTERNS.values():
        assert pattern.score(early, {}).tolist() == pattern.score(late, {}).tolist()
        assert pattern.supporting_legs(early) == pattern.supporting_legs(late)


def test_scores_do_not_depend_on_the_window():
    rows = tangle(3)
    hourly = scores(arrive(GraphStore(HOUR_US), transactions_of(rows)))
    for kind, evidence in scores(whole(rows)).items():
        assert hourly[kind].tolist() == evidence.tolist()


@given(tangles, st.sampled_from([1.0, 1e-300, 1e300]), st.integers(0, 60))
@settings(max_examples=40)
def test_evidence_is_finite_and_has_words_even_where_links_lead_off_the_log(rows, scale, dropped):
    batch = whole([row._replace(amount=row.amount * scale) for row in rows])
    first = len(QUIET) + dropped
    log = batch.log
    short = replace(
        log, first=log.first + first, length=log.length - first, _array=log.edges[first:]
    )
    batch = replace(batch.take(np.arange(first, len(rows))), log=short)
    for pattern in PATTERNS.values():
        evidence = pattern.score(batch, {})
        assert (np.isfinite(evidence) & (evidence >= 0)).all()
        for at, each, legs in zip(
            batch.positions, evidence, pattern.supporting_legs(batch), strict=True
        ):
            assert (at in legs) == (each >= 3) == bool(legs)
            assert len(set(legs)) == len(legs) <= MOST_LEGS
            assert min(legs, default=0) >= 0
            assert not legs or "nan" not in pattern.describe(legs_at(short, legs))[0]
