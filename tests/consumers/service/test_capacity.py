"""A memory that its capacity cuts short, on the real broker."""


def test_too_little_room_shows_in_a_metric_and_once_in_the_log(
    serving, plain_model, tmp_path, caplog
):
    plain_model.save(tmp_path / "model")
    with serving(window=None, model=tmp_path / "model", capacity=1000) as service:
        assert service.value("memory_shortfall_seconds", memory="transactions") == 0
        for _ in range(10):
            service.score(days=5)
        assert service.value("memory_shortfall_seconds", memory="transactions") > 0
    assert caplog.text.count("transactions are forgotten") == 1
