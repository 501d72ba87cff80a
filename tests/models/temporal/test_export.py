from itertools import count

import pytest
import torch

from eddywatch.models.temporal import export_file, export_windows, import_temporal
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.features import ACCOUNT_FEATURES, EDGE_FEATURES
from eddywatch.stream.fields import Fields
from eddywatch.stream.times import DAY_US, format_instant
from eddywatch.stream.transactions import Transactions, Window

LEDGER = """\
id,payer,dst,amount,ts,label
t5,zoë,007,5,2026-03-11T09:00:00Z,
t1,ann,bob,10,2026-03-01T09:00:00Z,0
t2,ann,bob,20,2026-03-01T10:00:00Z,0
t2,ann,bob,20,2026-03-01T10:00:00Z,0
t3,bob,zoë,30,2026-03-01T11:00:00Z,1
t4,bob,ann,40,2026-03-03T09:00:00Z,0
t6,bob,ann,40,never,0
"""
FIELDS = Fields(src="payer")
AGENT, ANN, BOB, ZOE = range(4)


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "ledger.csv"
    path.write_text(LEDGER, encoding="utf-8")
    return path


@pytest.fixture(scope="module")
def export(ledger):
    return export_file(ledger, window="1d", label_delay="2d", fields=FIELDS)


def edges(step):
    return dict(zip(map(tuple, step.edge_index.T.tolist()), step.edge_attr.tolist(), strict=True))


def window(index, accounts=("a", "b")):
    ids = [f"{index}-{name}" for name in accounts]
    return Window(index, Transactions.of(ids, accounts, accounts[::-1], index * DAY_US))


def test_every_window_is_a_step_over_the_same_named_accounts(export):
    assert isinstance(export.signal, import_temporal().DynamicGraphTemporalSignal)
    assert export.accounts == ["007", "ann", "bob", "zoë"]
    assert format_instant(export.first_window * export.window_us) == "2026-03-01T00:00:00Z"
    assert [step.x.shape for step in export.signal] == [(4, len(ACCOUNT_FEATURES))] * 11
    assert export.rejected == 1


def test_edges_are_directed_counted_and_live_ten_windows(export):
    assert edges(export.signal[0]) == edges(export.signal[1]) == {(ANN, BOB): 2, (BOB, ZOE): 1}
    assert edges(export.signal[9]) == {(ANN, BOB): 2, (BOB, ZOE): 1, (BOB, ANN): 1}
    assert edges(export.signal[10]) == {(BOB, ANN): 1, (ZOE, AGENT): 1}


def test_each_transaction_is_a_target_once(export):
    steps = list(export.signal)
    assert torch.cat([step.transaction_y for step in steps]).tolist() == [0, 0, 1, 0, -1]
    assert steps[0].transaction_index.tolist() == [[ANN, ANN, BOB], [BOB, BOB, ZOE]]
    amounts = steps[0].transaction_attr[:, EDGE_FEATURES.index("amount")].expm1()
    assert amounts.tolist() == pytest.approx([10, 20, 30])
    assert [step.y.tolist() for step in steps[:3]] == [[-1, 0, 1, 1], [-1] * 4, [-1, 0, 0, -1]]


def test_features_stand_in_their_accounts_rows(export):
    first = export.signal[0].x
    sent = first[:, ACCOUNT_FEATURES.index("sent_now")].expm1()
    assert sent.tolist() == pytest.approx([0, 2, 1, 0])
    assert not first[AGENT].any()


def test_a_label_reaches_the_features_only_after_its_delay(export):
    known = [bool(step.x[BOB, ACCOUNT_FEATURES.index("fraud_sent_ever")]) for step in export.signal]
    assert known == [False] * 3 + [True] * 8


def test_the_packages_own_split_and_layer_take_it(export):
    package = import_temporal()
    train, test = package.temporal_signal_split(export.signal, 0.8)
    layer, state = package.TGCN(len(ACCOUNT_FEATURES), 5), None
    for step in train:
        state = layer(step.x, step.edge_index, step.edge_attr, state)
    assert state.shape == (4, 5)
    assert state.isfinite().all()
    assert test[2].transaction_index.tolist() == [[ZOE], [AGENT]]


def test_a_gap_longer_than_an_edges_life_gives_empty_steps():
    signal = export_windows([window(0), window(12)], DAY_US, 0).signal
    assert [step.num_edges for step in signal] == [2] * 10 + [0, 0, 2]


def test_without_a_window_it_chooses_one(ledger):
    assert 100 <= export_file(ledger, fields=FIELDS).signal.snapshot_count <= 200


def test_an_endless_history_is_refused_at_the_first_window_past_the_limit():
    crowd = [str(each) for each in range(5000)]
    endless = (window(index, crowd) for index in count(0, 1000))
    with pytest.raises(EddywatchError, match=r"5,000 accounts and 2,001 windows.*10,000,000 rows"):
        export_windows(endless, DAY_US, 0)


def test_too_many_transactions_are_refused(monkeypatch):
    monkeypatch.setattr("eddywatch.models.temporal.export.MOST_TRANSACTIONS", 3)
    with pytest.raises(EddywatchError, match="4 transactions, and the limit is 3"):
        export_windows(map(window, count()), DAY_US, 0)


@pytest.mark.parametrize(
    ("indexes", "cause"),
    [
        ([], "no transactions"),
        ([5, 4], "in time order, got 4 after 5"),
        ([0, 20_000], "from 1970-01-01.* 20,001 windows, and the limit is 10,000"),
    ],
)
def test_unusable_windows_are_refused(indexes, cause):
    with pytest.raises(EddywatchError, match=cause):
        export_windows(map(window, indexes), DAY_US, 0)


@pytest.mark.parametrize(
    ("setting", "text"), [("window", "0s"), ("window", "daily"), ("label_delay", "30")]
)
def test_a_bad_duration_is_named(ledger, setting, text):
    with pytest.raises(EddywatchError, match=f"{setting}: expected a duration.*'{text}'"):
        export_file(ledger, **{setting: text})
