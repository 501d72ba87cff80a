"""The `simulate` command."""

import shlex
from functools import partial
from pathlib import Path

from eddywatch.consumers.cli.outputs import OutputKind, is_stream, writing
from eddywatch.consumers.cli.screen import say, track
from eddywatch.consumers.settings import Settings
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.simulator.files import FLAGS, WRITERS, is_simulated
from eddywatch.stream.simulator.record.places import is_rates_file, rates_file
from eddywatch.stream.simulator.simulation import DEFAULT_START_US, simulate
from eddywatch.stream.times import DAY_US

_FIRST_DAY = DEFAULT_START_US // DAY_US
_HISTORY = OutputKind("a simulated history", is_simulated)
_RATES = OutputKind("a file of simulated rates", partial(is_rates_file, first_day=_FIRST_DAY))


def simulate_to_file(settings: Settings, out: Path, inputs: list[Path]) -> None:
    write = WRITERS.get(out.suffix.lower(), WRITERS[".csv"] if is_stream(out) else None)
    if write is None:
        raise EddywatchError(f"Cannot write {out}: expected a name ending in {', '.join(WRITERS)}.")
    has_rates = settings.whole_record and not is_stream(out)  # a pipe has no place beside it
    rates = out.with_suffix(".rates.csv") if has_rates else None
    with writing({_HISTORY: out, _RATES: rates}, inputs) as outputs:
        with outputs[_HISTORY].open() as file:
            write(track(simulate(settings, settings.seed), "Simulating", settings.days), file)
        if rates:
            days = range(_FIRST_DAY, _FIRST_DAY + settings.days)
            outputs[_RATES].write(rates_file(days).encode())
    say(f"Wrote {settings.days} days to {out}. They are meant for --window 1d.")
    if settings.whole_record:
        with_rates = f" --rates {shlex.quote(str(rates))}" if rates else ""
        say(f"To read the whole record, add: {FLAGS}{with_rates}")
