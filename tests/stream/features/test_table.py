import numpy as np
import torch

from eddywatch.stream.features import table
from eddywatch.stream.features.table import ExpiringTable
from eddywatch.stream.state import pack, unpack
from tests.streams import CPU


def test_it_behaves_as_a_dictionary_whose_keys_expire(monkeypatch, device):
    monkeypatch.setattr(table, "_SHORT_RUN", 4)
    random, expected = np.random.default_rng(0), {}
    counts = ExpiringTable({"count": torch.tensor(0)}, device)
    for now in range(300):
        keys = random.choice(400, random.integers(20), replace=False) - 200
        expected = {key: entry for key, entry in expected.items() if entry[1] > now}
        for key in keys.tolist():
            expected[key] = expected.get(key, (0,))[0] + 1, now + 15
        rows = counts.claim(torch.tensor(keys, device=device), now, now + 15)
        counts["count"][rows] += 1
        found = counts["count"][counts.find(torch.arange(-200, 200, device=device), now)]
        assert found.tolist() == [expected.get(key, (0,))[0] for key in range(-200, 200)]


def test_rows_are_reused():
    rows = ExpiringTable({}, CPU)
    for now in range(200):
        rows.claim(torch.arange(1000) + 1000 * now, now, now + 5)
    assert len(rows["expires"]) < 10_000


def test_a_saved_state_is_not_changed_by_later_writes():
    counts, keys = ExpiringTable({"count": torch.tensor(0)}, CPU), torch.tensor([5])
    rows = counts.claim(keys, 0, 9)
    state = counts.state()
    counts["count"][rows] = 7
    counts.restore(unpack(pack(state)))
    assert counts["count"][counts.find(keys, 1)] == 0
