"""`simulate --whole-record`."""

from pathlib import Path

COMMAND = "simulate --whole-record --people 200 --days 3 --out 'my town.csv'"


def test_the_flags_that_it_prints_read_its_file(eddywatch):
    assert eddywatch(COMMAND)[0] == 0
    status, _, err = eddywatch(COMMAND)  # over its own files
    assert status == 0, err
    flags = " ".join(err.partition("add: ")[2].split())
    status, _, err = eddywatch(f"replay 'my town.csv' --window 1d --detectors patterns {flags}")
    assert status == 0, err
    assert "--rates 'my town.rates.csv'" in flags


def test_a_users_own_rates_are_not_replaced(eddywatch):
    Path("my town.rates.csv").write_text("currency,rate\nEUR,1\n")
    status, _, err = eddywatch(COMMAND)
    assert (status, Path("my town.csv").exists()) == (1, False)
    assert "my town.rates.csv" in err
    assert Path("my town.rates.csv").read_text() == "currency,rate\nEUR,1\n"
