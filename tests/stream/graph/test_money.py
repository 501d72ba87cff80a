"""The window graph among several currencies, and among attempts that failed."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from eddywatch.stream.distributed.resharding import reshard
from eddywatch.stream.keys import SHARDS
from eddywatch.stream.times import DAY_US
from tests.stream.graph.test_live import assert_matches, feature, graph_for
from tests.stream.reference import Reference, mixed
from tests.streams import FIRST, Graph, Row, random_days, window_of

PAID = Row("t1", "A", "B", FIRST * DAY_US, 50.0)
DECLINED = PAID._replace(failed=True)


@settings(max_examples=8)
@given(st.integers(0, 2**32))
def test_features_equal_those_worked_out_from_scratch(seed):
    days = random_days(seed, [1] * 5, [12] * 5)
    days = {index: mixed(rows, seed + index) for index, rows in days.items()}
    reference, graph = Reference(days), graph_for(labelled=False)
    for index, rows in days.items():
        assert_matches(reference, graph.advance(window_of(index, rows)))


def test_a_retry_with_the_same_id_is_no_duplicate_and_a_resend_of_either_is():
    graph = Graph()
    cut = graph.store.push(window_of(FIRST, [DECLINED, PAID, DECLINED, PAID]))
    snapshot = graph.live.advance(cut)
    assert (cut.duplicates, sorted(cut.batch.transactions.failed)) == (2, [False, True])
    assert (feature(snapshot, "A", "sent_now"), feature(snapshot, "A", "paid_now")) == (2, 50)
    live = reshard([graph.live.state()["edges"]], range(SHARDS))
    np.testing.assert_array_equal(np.sort(live["amount"]), [0, 50])
