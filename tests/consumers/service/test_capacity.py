"""A memory that its capacity cuts short, on the real broker."""

from eddywatch.stream.graph import duplicates


def test_too_little_room_for_payments_shows_in_a_metric_and_once_in_the_log(
    serving, plain_model, tmp_path, monkeypatch, caplog
):
    plain_model.save(tmp_path / "model")
    with serving(window=None, model=tmp_path / "model") as service:
        service.score(days=1)
        assert service.value("payment_memory_shortfall_windows") == 0
        monkeypatch.setattr(duplicates, "CAPACITY", 1)
        service.score(days=2)
        assert service.value("payment_memory_shortfall_windows") == 90
    assert caplog.text.count("payments are forgotten 90 windows sooner") == 1
