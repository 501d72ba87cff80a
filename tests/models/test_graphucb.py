import pytest
import torch
from torch.testing import assert_close

from benchmarks.static_data import planted
from eddywatch.models.graphucb import TRUST, GraphUCB, contexts, normal_scores
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.state import pack, unpack

X, Y = torch.randn(2, 40, 3, generator=torch.Generator().manual_seed(0))
VERDICTS = (X[:, 0] > 0).float()


def test_score_and_update_follow_the_formulas():
    bandit = GraphUCB(arms=1, alpha=0.3, beta=0.2, rho=0.6, ridge=2.0).fit(X)
    bandit.learn(X, Y, VERDICTS)
    xs = torch.cat([X, torch.ones(40, 1)], dim=1)
    a, p, b, q = 2 * torch.eye(4), 2 * torch.eye(3), torch.zeros(4), torch.zeros(3)
    for x, y, r in zip(xs, Y, VERDICTS, strict=True):
        a, b = a + x.outer(x), b + (r - 0.6 * (p.inverse() @ q) @ y) * x
        p, q = p + y.outer(y), q + (r - (a.inverse() @ b) @ x) / 0.6 * y
    own = xs @ a.inverse() @ b + 0.3 * (xs @ a.inverse() @ xs.T).diag().sqrt()
    near = Y @ p.inverse() @ q + 0.2 * (Y @ p.inverse() @ Y.T).diag().sqrt()
    assert_close(bandit.score(X, Y), own + 0.6 * near)


def test_a_verdict_moves_only_its_own_cluster():
    x = torch.cat([X[:20] - 50, X[20:] + 50])
    bandit = GraphUCB(arms=2).fit(x)
    before = bandit.score(x, Y)
    bandit.learn(x[:1], Y[:1], torch.zeros(1))
    assert (bandit.score(x, Y) != before).tolist() == [True] * 20 + [False] * 20


def test_a_restored_bandit_carries_on_alike_and_never_grows():
    bandit, restored = GraphUCB(arms=3, rho=0.9).fit(X), GraphUCB()
    bandit.learn(X[:20], Y[:20], VERDICTS[:20])
    saved = bandit.state()
    bandit.learn(X[20:], Y[20:], VERDICTS[20:])
    restored.restore(unpack(pack(saved)))
    restored.learn(X[20:], Y[20:], VERDICTS[20:])
    assert torch.equal(restored.score(X, Y), bandit.score(X, Y))
    assert len(pack(bandit.state())) == len(pack(saved))


def test_before_any_verdict_it_follows_the_detectors():
    data = planted(800, 2000, 6)
    scores = torch.randn(800, 4, generator=torch.Generator().manual_seed(0))
    (x, y), mean = contexts(data, scores), normal_scores(scores).mean(1)
    assert_close(GraphUCB(alpha=0, beta=0).fit(x, detectors=4).score(x, y), TRUST * mean)
    best = GraphUCB().fit(x, detectors=4).score(x, y).topk(100).indices
    assert torch.isin(best, mean.topk(100).indices).sum() >= 85
    assert GraphUCB().explore(data, lambda node: 0, 1, scores) == best[:1].tolist()


def test_verdicts_teach_it_which_detector_to_trust():
    data = planted(800, 2000, 6)
    scores = torch.randn(800, 4, generator=torch.Generator().manual_seed(0))
    scores[:, 0] += 2 * data.y
    x, y = contexts(data, scores)
    blind = GraphUCB().fit(x, detectors=4).score(x, y).topk(100).indices
    asked = GraphUCB().explore(data, lambda node: data.y[node], 100, scores)
    assert len(set(asked)) == 100
    assert data.y[asked].sum() > 1.3 * data.y[blind].sum()


def test_one_distinct_row_is_enough_and_no_rows_score_nothing():
    bandit = GraphUCB().fit(torch.ones(5, 3))
    assert bandit.score(X, Y).isfinite().all()
    assert bandit.score(X[:0], Y[:0]).shape == (0,)


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: GraphUCB(rho=0), "rho and ridge above 0"),
        (lambda: GraphUCB().score(X, Y), "no arms yet"),
        (lambda: GraphUCB().fit(X[:0]), "expected rows of 1 to"),
        (lambda: GraphUCB().fit(X / 0), "expected finite values"),
        (lambda: GraphUCB().fit(X, detectors=4), "detectors: expected 0 to 3"),
        (lambda: GraphUCB(alpha=torch.nan), "finite alpha and beta"),
        (lambda: GraphUCB(seed=None), "seed: expected a whole number"),
        (lambda: GraphUCB().fit(X).score(X, Y[:, :2]), r"expected \[40, 3\] each"),
        (lambda: GraphUCB().fit(X).learn(X / 0, Y, VERDICTS), "expected finite values"),
        (lambda: GraphUCB().fit(X).learn(X, Y, VERDICTS - 1), "values from 0 to 1"),
        (lambda: GraphUCB().restore({"format": 2}), "format 1, got 2"),
    ],
)
def test_a_mistake_is_named(mistake, cause):
    with pytest.raises(EddywatchError, match=cause):
        mistake()


@pytest.mark.cuda
def test_the_gpu_scores_as_the_cpu_does():
    bandit = GraphUCB().fit(X.cuda())
    bandit.learn(X.cuda(), Y.cuda(), VERDICTS.cuda())
    assert_close(bandit.score(X.cuda(), Y.cuda()).cpu(), bandit.score(X, Y))
