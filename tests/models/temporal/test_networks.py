from functools import partial

import numpy as np
import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits
from torch_geometric.nn import GCNConv
from torch_geometric.utils import remove_self_loops, to_undirected

from eddywatch.models.dyngcn import Architecture
from eddywatch.models.quality import average_precision
from eddywatch.models.seeding import seeded
from eddywatch.models.temporal import GCN, GCNGRU, EvolveGCN, Scene, import_temporal
from eddywatch.stream.features import ALL_FEATURES, columns
from eddywatch.stream.transactions import Transactions, Window
from tests.streams import Graph

WIDTH = 8
PAPER = Architecture.paper(WIDTH)
MODELS = {
    "gcn": GCN,
    "gcn-gru": GCNGRU,
    "h-carried": partial(EvolveGCN, variant="H", carried=True),
    "h-restarted": partial(EvolveGCN, variant="H", carried=False),
    "o-carried": partial(EvolveGCN, variant="O", carried=True),
    "o-restarted": partial(EvolveGCN, variant="O", carried=False),
}
every_model = pytest.mark.parametrize("name", MODELS)


def snapshots_of(sizes, device="cpu"):
    """Random payments among sixty accounts. A third go to a collector, and those are the fraud."""
    random, graph = np.random.default_rng(0), Graph(torch.device(device), window_us=10)
    for index, size in sizes.items():
        src, dst = random.integers(1, 60, (2, size))
        dst[::3] = 0
        ids = [f"{index}-{each}" for each in range(size)]
        names = list(map(str, src)), list(map(str, dst))
        rows = Transactions.of(ids, *names, index * 10, label=(dst == 0).astype(np.int8))
        yield graph.advance(Window(index, rows))


@pytest.fixture(scope="module")
def snapshots():
    """From one window to the next, accounts arrive and leave."""
    return list(snapshots_of({1: 15, 2: 40, 11: 30, 12: 30}))


def built(name, architecture=PAPER, seed=0):
    with seeded(seed):
        return MODELS[name](architecture).eval()


def scores(network, snapshots, **options):
    memory, found = network.start(), []
    for snapshot in snapshots:
        logits, memory = network(Scene.of(snapshot), memory, **options)
        found.append(logits)
    return found


def plain(snapshot):
    """X and the undirected edges, for layers that do their own normalising."""
    edges = to_undirected(remove_self_loops(snapshot.ends)[0])
    return snapshot.features[:, columns(PAPER.inputs)], edges


def like(ours, layer):
    layer.load_state_dict(ours.state_dict())
    return layer


def assert_scores(network, snapshots, embeddings):
    found = scores(network, snapshots)
    for snapshot, z, logits in zip(snapshots, embeddings, found, strict=True):
        src, dst = snapshot.ends[:, snapshot.new]
        torch.testing.assert_close(logits, network.head(torch.cat([z[src], z[dst]], 1)).flatten())


def test_gcn_is_two_of_pygs_layers_on_the_whole_graph(snapshots):
    network = built("gcn")
    first = like(network.first, GCNConv(3, WIDTH))
    second = like(network.second, GCNConv(WIDTH, WIDTH))
    embeddings = [
        second(first(x, edges).relu(), edges).relu() for x, edges in map(plain, snapshots)
    ]
    assert_scores(network, snapshots, embeddings)


def test_gcn_gru_is_the_packages_tgcn_with_states_that_follow_accounts(snapshots):
    network = built("gcn-gru")
    first = like(network.first, GCNConv(3, WIDTH))
    second = like(network.second, import_temporal().TGCN(WIDTH, WIDTH))
    states, embeddings = {}, []
    for snapshot in snapshots:
        (x, edges), keys = plain(snapshot), snapshot.keys.tolist()
        before = torch.stack([states.get(key, torch.zeros(WIDTH)) for key in keys])
        embeddings.append(second(first(x, edges).relu(), edges, H=before))
        states = dict(zip(keys, embeddings[-1], strict=True))
    assert_scores(network, snapshots, embeddings)


@pytest.mark.parametrize("name", ["h-carried", "h-restarted", "o-carried", "o-restarted"])
def test_evolvegcn_is_the_packages_layers_keeping_their_own_weights(name, snapshots):
    network, package, embeddings = built(name), import_temporal(), []
    make = partial(package.EvolveGCNH, 1) if name.startswith("h") else package.EvolveGCNO
    first, second = like(network.first, make(WIDTH)), like(network.second, make(WIDTH))
    for x, edges in map(plain, snapshots):
        embeddings.append(second(first(network.widen(x), edges).relu(), edges).relu())
        if name.endswith("restarted"):
            first.reinitialize_weight()
            second.reinitialize_weight()
    assert_scores(network, snapshots, embeddings)


@every_model
def test_each_transaction_is_scored_once_whatever_the_number_of_accounts(name, device):
    sizes = {1: 0, 2: 1, 3: 40, 4: 0, 30: 2, 60: 0, 61: 9}
    found = scores(built(name).to(device), snapshots_of(sizes, device))
    assert list(map(len, found)) == list(sizes.values())
    assert torch.cat(found).isfinite().all()


@every_model
def test_the_state_dict_and_the_memory_are_all_the_state(name, snapshots):
    network = built(name)
    network.fit_scaling(list(map(Scene.of, snapshots)))
    first = scores(network, snapshots)
    torch.testing.assert_close(scores(network, snapshots), first)
    torch.testing.assert_close(scores(like(network, built(name, seed=1)), snapshots), first)


@every_model
def test_it_learns_to_find_the_collector(name, snapshots):
    network = built(name)
    network.fit_scaling(list(map(Scene.of, snapshots)))
    labels = [torch.tensor(each.transactions["label"]).float() for each in snapshots]
    optimiser = torch.optim.Adam(network.parameters(), 0.03)
    for _ in range(30):
        optimiser.zero_grad()
        logits = torch.cat(scores(network, snapshots[:3]))
        binary_cross_entropy_with_logits(logits, torch.cat(labels[:3])).backward()
        optimiser.step()
    unseen = scores(network, snapshots)[3].detach()
    assert average_precision(labels[3], unseen) > 0.85  # chance is a third


def test_hiding_labels_hides_known_fraud(snapshots):
    network = built("gcn", Architecture(width=WIDTH))
    [tainted] = snapshots_of({1: 15})
    tainted.features[:, columns(ALL_FEATURES.account_fraud)] = 1
    [clean] = scores(network, snapshots[:1])
    assert not torch.allclose(scores(network, [tainted])[0], clean)
    torch.testing.assert_close(scores(network, [tainted], hide_labels=True)[0], clean)
