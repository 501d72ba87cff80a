"""The `simulate` command."""

from pathlib import Path

from eddywatch.consumers.cli.outputs import OutputKind, is_stream, writing
from eddywatch.consumers.cli.screen import say, track
from eddywatch.consumers.settings import Settings
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.simulator.files import WRITERS, is_simulated
from eddywatch.stream.simulator.simulation import simulate

_HISTORY = OutputKind("a simulated history", is_simulated)


def simulate_to_file(settings: Settings, out: Path, inputs: list[Path]) -> None:
    write = WRITERS.get(out.suffix.lower(), WRITERS[".csv"] if is_stream(out) else None)
    if write is None:
        raise EddywatchError(f"Cannot write {out}: expected a name ending in {', '.join(WRITERS)}.")
    with writing({_HISTORY: out}, inputs) as outputs, outputs[_HISTORY].open() as file:
        write(track(simulate(settings, settings.seed), "Simulating", settings.days), file)
    say(f"Wrote {settings.days} days to {out}. They are meant for --window 1d.")
