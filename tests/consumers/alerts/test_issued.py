from eddywatch.consumers.alerts import issued
from eddywatch.consumers.alerts.issued import IssuedAlerts
from eddywatch.stream.state import pack, unpack


def alert_id(number):
    return f"{number * 0x9E3779B97F4A7C15 % 2**64:016x}00000000"


def test_past_its_capacity_no_transaction_as_old_as_a_dropped_one_may_alert(monkeypatch):
    monkeypatch.setattr(issued, "CAPACITY", 10)
    alerts = IssuedAlerts()
    for number in range(25):
        alerts.add([(alert_id(number), number)])
    state, alerts = unpack(pack(alerts.state())), IssuedAlerts()
    alerts.restore(state)
    assert all(alerts.may_have(alert_id(number), number) for number in range(25))
    assert [alerts.may_have(alert_id(99), ts_us) for ts_us in (14, 15)] == [True, False]
