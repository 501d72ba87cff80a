"""Guilt by association, against sums over plain lists."""

import numpy as np
import pytest
import torch

from eddywatch.models import association
from eddywatch.models.association import Association
from eddywatch.models.detector import DetectorInput
from eddywatch.stream.features import ALL_FEATURES
from eddywatch.stream.state import pack, unpack
from tests.streams import day, snapshots

SURE, ORDINARY = 30.0, -30.0


def mean_suspicions(days, device):
    """Each day is its number, and its payments' log-likelihood ratios. Gives the last day's."""
    detector, state = Association(ALL_FEATURES, Association.Options()), {}
    detector.load({"kept": 0.5, "reads": ["arrival"]}, device)
    windows = [day(number, *paid) for number, paid in days.items()]
    for snapshot, paid in zip(snapshots(windows, device), days.values(), strict=True):
        arrived = {"arrival": torch.tensor([*paid.values()], device=device)}
        found = detector.score(
            DetectorInput(snapshot, None, arrived, {"arrival": detector}, {}), state
        )
        state = {name: each.to(device) for name, each in unpack(pack(found.state)).items()}
    return ((found.scores.sigmoid().cpu().numpy() - 0.01) / 0.98).round(6), state


def test_a_payment_gains_from_the_others_of_its_accounts_and_not_from_itself(device):
    paid = {"A>B": ORDINARY, "B>C": SURE, "C>D": SURE, "X>Y": SURE, "Z>Z": SURE}
    assert mean_suspicions({0: paid}, device)[0] == pytest.approx(
        [1 / 3, 1 / 4, 1 / 3, 0, 0], abs=1e-5
    )


def test_a_shops_ordinary_payments_drown_its_odd_one(device):
    paid = {"thief>shop": SURE} | {f"{n}>shop": ORDINARY for n in range(98)}
    assert mean_suspicions({0: paid}, device)[0][1:] == pytest.approx(1 / 100)


@pytest.mark.parametrize("later", [1, 3, 40])
def test_earlier_windows_fade(device, later):
    means, state = mean_suspicions({0: {"A>B": SURE}, later: {"B>C": ORDINARY}}, device)
    assert means == pytest.approx([0.5**later / (0.5**later + 2)], abs=1e-5)
    assert len(state["keys"]) == (0 if later == 40 else 2)


def test_it_remembers_only_the_most_suspect(device, monkeypatch):
    monkeypatch.setattr(association, "_MOST_ACCOUNTS", 4)
    first = {f"s{n}>r{n}": 2.0 + n for n in range(5)}
    means, _ = mean_suspicions({0: first, 1: {f"r{n}>x{n}": ORDINARY for n in range(5)}}, device)
    np.testing.assert_array_equal(means > 0, [False, False, False, True, True])
