"""The array search against brute force, on graphs small enough that no bound applies."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch

from eddywatch.models.patterns import fans, structuring, trails
from eddywatch.models.patterns.bursts import Bursts
from eddywatch.models.patterns.flows import Flows
from eddywatch.models.patterns.matches import NO_LEG
from eddywatch.models.patterns.statistics import GraphStatistics
from eddywatch.stream.times import DAY_US, HOUR_US
from tests.models.patterns.built_in import detections
from tests.streams import FIRST, Row, snapshots, window_of

SEEDS = range(12)
SRC, DST = 1, 2  # in a row


def crowded(seed, device, amounts=(100.0, 97.0, 90.0, 80.0, 40.0, 400.0, np.nan), accounts=9):
    """Three days among a few accounts, with amounts that often flow and times that often tie."""
    random = np.random.default_rng(seed)
    windows = [
        window_of(
            FIRST + number,
            [
                Row(
                    f"{number}.{n}",
                    *(f"a{end}" for end in random.integers(accounts, size=2)),
                    (FIRST + number) * DAY_US + int(random.integers(20)) * (HOUR_US + 1),
                    random.choice(amounts),
                )
                for n in range(16)
            ],
        )
        for number in range(3)
    ]
    snapshot = snapshots(windows, device)[-1]
    columns = (snapshot.live[name] for name in ("id", "src", "dst", "ts_us", "amount"))
    return snapshot, [Row(*each) for each in zip(*columns, strict=True)]


def funds(came, left):
    ratio = left.amount / came.amount
    moves = came.src != came.dst and left.src != left.dst and came.dst == left.src
    return moves and came.ts_us <= left.ts_us and (np.isnan(ratio) or 0.7 <= ratio <= 1.05)


def trails_from(legs, rows):
    """Every way back from these legs that visits no sender twice, newest leg first."""
    for position, came in enumerate(rows):
        if funds(came, rows[legs[-1]]) and came.src not in [rows[leg].src for leg in legs]:
            yield (longer := [*legs, position])
            if len(longer) < 6 and came.src != rows[legs[0]].dst:
                yield from trails_from(longer, rows)


def weigh(flows, legs):
    legs = torch.tensor(legs, device=flows.src.device)
    return float(flows.novelty_evidence(legs[:1]) + flows.hop_evidence(legs[1:], legs[:-1]).sum())


def origin_weight(flows, leg):
    return float(flows.origin_evidence(flows.src[[leg]]))


def acts(burst, end):
    """What a sender pays at one time is one batch."""
    return len(burst if end == DST else {each.ts_us for each in burst})


def matches_in(snapshot):
    return {kind: each.working for kind, each in detections(snapshot).items()}


def by_root(matches):
    return dict(zip(matches.roots.tolist(), matches.evidence.tolist(), strict=True))


def positive(evidence):
    return pytest.approx({root: each for root, each in evidence.items() if each > 0}, abs=1e-3)


@pytest.fixture
def unbounded(monkeypatch):
    for name, value in {"BEAM": 10**6, "RECEIPTS": 100, "HOPELESS": -np.inf}.items():
        monkeypatch.setattr(trails, name, value)


@pytest.mark.usefixtures("unbounded")
def test_the_strongest_chain_and_cycle_from_each_new_transaction(device):
    lengths = set()
    for seed in SEEDS:
        snapshot, rows = crowded(seed, device)
        flows, expected = Flows(snapshot), {"chain": {}, "cycle": {}}
        for root in range(snapshot.first_new, len(rows)):
            for legs in filter(lambda legs: len(legs) >= 3, trails_from([root], rows)):
                closed = rows[legs[-1]].src == rows[root].dst
                best = expected["cycle" if closed else "chain"]
                evidence = weigh(flows, legs) + closed * origin_weight(flows, legs[-1])
                best[root] = max(best.get(root, 0), evidence)
        found = matches_in(snapshot)
        for kind, evidence in expected.items():
            assert by_root(found[kind]) == positive(evidence)
            for root in found[kind].roots.tolist():
                legs = found[kind].legs_of(root)
                assert legs in trails_from([root], rows)
                lengths.add((kind, len(legs)))
    assert {("cycle", 3), ("cycle", 5), ("chain", 3)} <= lengths


@pytest.mark.usefixtures("unbounded")
def test_the_strongest_scatter_gather_from_each_new_transaction(device):
    total = 0
    for seed in SEEDS:
        snapshot, rows = crowded(seed, device)
        flows, expected = Flows(snapshot), {}
        pairs = itertools.permutations(range(len(rows)), 2)
        hops = [(left, came) for left, came in pairs if funds(rows[came], rows[left])]
        for root, came in hops:
            origin, receiver, mules = rows[came].src, rows[root].dst, {}
            for other, its in hops if root >= snapshot.first_new and origin != receiver else ():
                parallel = (rows[its].src, rows[other].dst) == (origin, receiver)
                if (
                    parallel
                    and rows[other].src != rows[root].src
                    and rows[other].ts_us <= rows[root].ts_us
                ):
                    evidence = weigh(flows, [other, its]) + origin_weight(flows, its)
                    mules[rows[other].src] = max(mules.get(rows[other].src, 0), evidence)
            if any(mules.values()):
                evidence = weigh(flows, [root, came]) + sum(mules.values())
                expected[root] = max(expected.get(root, 0), evidence)
        assert by_root(matches_in(snapshot)["scatter_gather"]) == positive(expected)
        total += len(expected)
    assert total > 5


@pytest.mark.parametrize(
    ("kind", "ends", "fewest"),
    [("fan_in", [DST], 4), ("fan_out", [SRC], 4), ("structuring", [SRC, DST], 3)],
)
def test_a_burst_is_found_wherever_there_is_one_and_has_the_right_legs(
    monkeypatch, device, kind, ends, fewest
):
    """With every burst made surprising, and the longest the most."""

    def surprising(flows, roots, legs, hubs, *_):
        return Bursts(roots, legs, 30.0 ** torch.ones_like(legs).cumsum(1)).where(legs != NO_LEG)

    for module in fans, structuring:
        monkeypatch.setattr(module, "surprising", surprising)
    statistics = GraphStatistics.of
    monkeypatch.setattr(
        GraphStatistics, "of", lambda *given: replace(statistics(*given), fresh_shares=(1, 1))
    )
    total = 0
    for seed in SEEDS:
        snapshot, rows = crowded(seed, device, (9_999.0, 7_000.0, 8_000.0, 10_000.0, 6_999.0), 11)
        firsts = {frozenset(row[1:3]): row for row in reversed(rows)}.values()
        counted = [
            row
            for row in rows
            if row.src != row.dst
            and (7_000 <= row.amount < 10_000 if kind == "structuring" else row in firsts)
        ]
        found = matches_in(snapshot)[kind]
        for root, row in enumerate(rows[snapshot.first_new :], snapshot.first_new):
            before = [each for each in counted if each.ts_us <= row.ts_us and row in counted]
            bursts = [{each for each in before if each[end] == row[end]} for end in ends]
            bursts = [b for b, end in zip(bursts, ends, strict=True) if acts(b, end) >= fewest]
            legs = {rows[leg] for leg in found.legs_of(root)}
            assert legs in bursts if bursts else not legs
            total += bool(bursts)
    assert total > 20
