"""Has Numba compile the loops that explain an alert, so that no live alert waits for that."""

from eddywatch.consumers.alerts.cash_outs import CashOuts
from eddywatch.consumers.alerts.explaining import Explanation
from eddywatch.consumers.alerts.ties import ties_of
from eddywatch.models.ensemble.details import ScoreDetails
from eddywatch.models.explain.assessment import assess
from eddywatch.models.explain.flows import FLOWS
from eddywatch.models.explain.history import subjects_of
from eddywatch.stream.store.store import GraphStore
from eddywatch.stream.times import DAY_US
from eddywatch.stream.transactions import Transactions, Window


def compile_explaining() -> None:
    """By explaining a payment whose sender has made another, and whose receiver sends it on."""
    payments = Transactions.of([*"123"], [*"AAC"], [*"BCD"], range(3), 100.0)
    batch = GraphStore(DAY_US).push(Window(0, payments)).batch
    subject = subjects_of(batch)[row := 1]
    flows = [reason for flow in FLOWS if (reason := flow.tell(subject))]
    details, assessment = ScoreDetails(row, 0.0, {}, {}, {}), assess(subject, [], flows, {})
    ties_of(each := Explanation(details, subject, flows, assessment), ())
    CashOuts().follow(each, "", batch, payments["src_key"])
