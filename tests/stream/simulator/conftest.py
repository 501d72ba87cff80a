from collections import namedtuple

import numpy as np
import pytest

from eddywatch.stream.simulator.settings import SimulationSettings
from eddywatch.stream.simulator.simulation import simulate
from eddywatch.stream.simulator.town import Town
from eddywatch.stream.transactions import Transactions

Run = namedtuple("Run", "transactions scheme")


def run(**settings):
    days = list(simulate(SimulationSettings(**settings), seed=1))
    transactions = Transactions.concat([day.transactions for day in days])
    return Run(transactions, np.concatenate([day.scheme for day in days]))


@pytest.fixture(scope="session")
def default_run():
    return run()


@pytest.fixture(scope="session")
def crooked_run():
    """Enough schemes for every kind in many sizes."""
    return run(people=1000, days=90, scheme_rate=10)


@pytest.fixture
def rng():
    return np.random.default_rng(5)


@pytest.fixture
def town(rng):
    return Town(rng, 2000)
