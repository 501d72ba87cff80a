"""A program that uses only what the first release's manual shows.

That release wrote `labelled-1/` and `static-1/` by running it: `python tests/released/story.py`.
"""

import gzip
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch_geometric.data import Data

from eddywatch.consumers.alerts.allowing import AllowList
from eddywatch.consumers.engine import Engine
from eddywatch.consumers.settings import DETECTOR_NAMES, EngineSettings
from eddywatch.models.graphucb import GraphUCB, contexts
from eddywatch.models.static import CSGNN, Alarm, Dominant, Done, FdGars, SpecAE
from eddywatch.models.training.fitting import train
from eddywatch.models.training.plan import Plan
from eddywatch.models.training.recipe import Recipe
from eddywatch.stream.labels import Labels, Verdict
from eddywatch.stream.reading import Fields, History
from eddywatch.stream.state import pack
from eddywatch.stream.times import DAY_US

LABELLED, STATIC = (Path(__file__).parent / name for name in ("labelled-1", "static-1"))
SAVED_AFTER, COLD_SAVED_AFTER = 24, 3
SETTINGS = EngineSettings(alert_rate=0.05, device="cpu")


def windows():
    with History(LABELLED / "history.csv.gz", Fields()) as history:
        return list(history.windows(DAY_US))


def score(engine, some_windows):
    """An analyst's verdict on each alert is known a day and a half after its window."""
    outcome = {"scores": [], "detectors": {}, "alerts": [], "suppressed": 0}
    for window in some_windows:
        (result,) = engine.push(window)
        rows, known_us = result.transactions, (window.index + 2) * DAY_US + DAY_US // 2
        fraud = set(rows["id"][rows["label"] == 1])
        verdicts = [
            Verdict(alert["alert_id"], alert["transaction"]["id"] in fraud, known_us, "")
            for alert in result.alerts
        ]
        engine.learn(Labels.none(), verdicts)
        outcome["scores"] += result.score.round(7).tolist()
        for name, scores in result.detectors.items():
            outcome["detectors"].setdefault(name, []).extend(scores.round(5).tolist())
        outcome["alerts"] += [
            [alert["alert_id"], alert["case_id"], [each["code"] for each in alert["reasons"]]]
            for alert in result.alerts
        ]
        outcome["suppressed"] += result.suppressed
    return outcome


def graph():
    nodes = torch.arange(40)
    x = (nodes[:, None] * torch.tensor([0.7, 1.3, 2.9, 4.1])).sin()
    edges = torch.stack([nodes.repeat(2), torch.cat([nodes * 7 + 1, nodes * 11 + 5]) % 40])
    return Data(x=x, edge_index=edges, y=(x[:, 0] > 0.6).long())


def _write(path, data):
    path.write_bytes(gzip.compress(data, mtime=0))


def _write_engines():
    days, recipe = windows(), Recipe(DAY_US, 2 * DAY_US, DETECTOR_NAMES)
    past = days[:SAVED_AFTER]
    model = train(lambda: past, recipe, Plan.of(lambda: past, use_labels=True))
    with TemporaryDirectory() as folder:
        model.save(Path(folder))
        _write(LABELLED / "model.safetensors.gz", Path(folder, "model.safetensors").read_bytes())

    later = days[SAVED_AFTER + 1].transactions
    entry = {
        "account": later["dst"][later["label"] == 1][0],
        "reason": "-",
        "expires": "2100-01-01",
    }
    engine, cold = Engine(SETTINGS, DAY_US, model), Engine(SETTINGS, DAY_US, None)
    engine.allow(AllowList(allow=[entry]))
    _write(LABELLED / "prequel.json.gz", json.dumps(score(engine, past)).encode())
    _write(LABELLED / "engine.state.gz", pack(engine.state()))
    _write(LABELLED / "sequel.json.gz", json.dumps(score(engine, days[SAVED_AFTER:])).encode())

    cold.prime(days[0])
    for window in days[1:COLD_SAVED_AFTER]:
        cold.push(window)
    _write(LABELLED / "cold-engine.state.gz", pack(cold.state()))


def _write_static():
    data, scores = graph(), {}
    for kind in Dominant, Done, Alarm, SpecAE, FdGars, CSGNN:
        detector = kind(width=4, steps=10).fit(data)
        detector.save(STATIC / f"{kind.name}.safetensors")
        scores[kind.name] = detector.score(data).tolist()
    bandit = GraphUCB(arms=2)
    bandit.explore(data, lambda node: float(data.y[node]), 10)
    (STATIC / "graphucb.state").write_bytes(pack(bandit.state()))
    scores["graphucb"] = bandit.score(*contexts(data)).tolist()
    _write(STATIC / "scores.json.gz", json.dumps(scores).encode())


if __name__ == "__main__":
    _write_engines()
    _write_static()
