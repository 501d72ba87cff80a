"""The benchmarks' command line and their Markdown tables."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np


def parser(description: str | None, data: bool = True, seeds: int = 5) -> argparse.ArgumentParser:
    """The options that they all take."""
    options = argparse.ArgumentParser(description=description)
    if data:
        options.add_argument("data", type=Path, help="the folder of public data")
    options.add_argument("--device", default="cpu", help="cpu or cuda")
    options.add_argument("--seeds", type=int, default=seeds, help="runs to average")
    return options


def header(*names: str) -> None:
    """Start a Markdown table."""
    row(*names)
    print("|---" * len(names) + "|", flush=True)


def row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def spread(values: Sequence[float], digits: int = 3) -> str:
    """Mean ± standard deviation."""
    mean = f"{np.mean(values):.{digits}f}"
    return f"{mean} ± {np.std(values, ddof=1):.{digits}f}" if len(values) > 1 else mean
