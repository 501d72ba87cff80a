"""Each detector's score and loss against its formula, written out with N x N matrices."""

from dataclasses import replace

import pytest
import torch
from torch.distributions import MultivariateNormal
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from eddywatch.models.static import CSGNN, Alarm, Dominant, Done, FdGars, SpecAE
from eddywatch.models.static.mixture import RIDGE
from tests.models.static.graphs import adjacency, gcn, looped, normalised, random_graph

DATA = random_graph(nodes=14, edges=24)


def fit(detector):
    whole = detector.fit(DATA).read(DATA)
    return detector, replace(whole, y=DATA.y)


def check(detector, whole, scores, loss):
    assert_close(detector(whole), scores, rtol=1e-3, atol=1e-4)
    assert_close(detector.loss(whole), loss, rtol=1e-3, atol=1e-4)


def rebuild(detector, x, z):
    """A', each row's squared error, and each node's squared feature errors."""
    links = (z @ z.T + detector.link_bias).sigmoid()
    features = (x - detector.decoder(normalised(DATA) @ z)).square()
    return links, (looped(DATA) - links).square().sum(1), features


def test_dominant():
    detector, whole = fit(Dominant(width=8, alpha=0.8, steps=20))
    _, structure, features = rebuild(detector, whole.x, gcn(DATA, whole.x, detector.encoder))
    scores = 0.2 * structure.sqrt() + 0.8 * features.sum(1).sqrt()
    check(detector, whole, scores, (0.2 * structure.sum() + 0.8 * features.sum()) / 14)


@pytest.mark.parametrize(("layers", "given"), [(1, None), (3, None), (2, [0.9, 0.3])])
def test_alarm(layers, given):
    views = [[5, 0], [1, 2, 3, 0]]
    detector, whole = fit(Alarm(views=views, view_weights=given, layers=layers, gamma=3, steps=20))
    shares = given or detector.fusion.softmax(0)
    each = zip(shares, views, detector.encoders, strict=True)
    z = sum(share * gcn(DATA, whole.x[:, view], encoder) for share, view, encoder in each)
    links, structure, features = rebuild(detector, whole.x, z)
    entropy = torch.where(looped(DATA) > 0, -3 * links.log(), -(1 - links).log())
    scores = (structure.sqrt() + features.sum(1).sqrt()) / 2
    check(detector, whole, scores, (entropy.sum() + features.sum()) / 14)
    assert_close(detector.view_errors(whole)[:, 0], features[:, views[0]].mean(1).sqrt())


def test_a_sample_of_references_stands_for_all_the_nodes():
    data = random_graph(nodes=600, edges=1500)
    sampled = Dominant(width=8, alpha=0.5, steps=20, references=100).fit(data)
    whole = sampled.read(data)
    estimate = sampled(whole)
    sampled.reference_keys, sampled.reference_z = whole.keys, sampled.embed(whole)
    assert_close(estimate, sampled(whole), rtol=0.05, atol=0)


def test_done():
    detector, whole = fit(Done(width=8, buckets=4096, restart=0.3, steps=1))
    a, degrees = adjacency(DATA), adjacency(DATA).sum(1, keepdim=True)
    step = a / degrees.clamp(min=1)
    walk = 0.7 * (0.7 * step + 0.3 * torch.eye(14)) @ step + 0.3 * torch.eye(14)
    away = degrees * (walk - 0.3 * torch.eye(14)) / 0.7
    t = detector.structure_rows(whole)
    assert_close(t @ t.T, away @ away.T)  # no two nodes share a bucket, so hashing loses nothing

    def code_and_error(autoencoder, rows):
        code = autoencoder.encode(rows)
        apart = (step * torch.cdist(code, code).square()).sum(1)
        return code, (rows - autoencoder.decode(code)).square().sum(1) + apart

    s, structural = code_and_error(detector.structure, t)
    h, attribute = code_and_error(detector.attributes, whole.x)
    errors = torch.stack([structural, attribute, (s - h).square().sum(1)], dim=1)
    loss = ((errors.sum(0) / errors).log() * errors).mean()
    assert_close(detector.errors(whole), errors / errors.mean(0))
    check(detector, whole, (errors / errors.mean(0)).mean(1), loss)


def test_specae():
    detector, whole = fit(SpecAE(width=8, smoothing=0.7, steps=5))
    x, smooth = whole.x, 0.3 * torch.eye(14) + 0.7 * normalised(DATA)
    sharpen = 1.7 * torch.eye(14) - 0.7 * normalised(DATA)
    plain, communal = detector.plain_encoder(x), detector.graph_encoder(smooth @ x)
    copies = detector.plain_decoder(plain), detector.graph_decoder(sharpen @ communal)
    errors = torch.stack([*copies, sharpen @ smooth @ x]) - x
    distances = errors.norm(dim=2) / x.norm(dim=1).mean()
    cosines = torch.cosine_similarity(errors + x, x, dim=2)
    z = torch.cat([plain, communal, distances.T, cosines.T], dim=1)

    density = collapse = 0
    for membership in detector.membership(z).softmax(1).T:
        covariance = z.T.cov(correction=0, aweights=membership) + RIDGE * torch.eye(z.shape[1])
        component = MultivariateNormal(membership @ z / membership.sum(), covariance)
        density += membership.mean() * component.log_prob(z).exp()
        collapse += (1 / covariance.diag()).sum()
    energy = -density.log()
    loss = errors[:2].square().sum() / 14 + 0.1 * energy.mean() + 0.005 * collapse
    check(detector, whole, energy, loss)


@pytest.mark.parametrize("balanced", [False, True])
def test_fdgars(balanced):
    detector, whole = fit(FdGars(width=8, steps=5, balanced=balanced))
    logits = gcn(DATA, whole.x, detector.gcn)
    weights = torch.tensor([2.5 / 3, 2.5 / 2] if balanced else [1.0, 1.0])  # it saw 3 and 2
    loss = (weights[DATA.y] * cross_entropy(logits, DATA.y, reduction="none")).mean()
    check(detector, whole, logits.softmax(1)[:, 1].logit(), loss)


@pytest.mark.parametrize("sampling", [True, False])
def test_csgnn(sampling):
    detector, whole = fit(CSGNN(width=8, steps=5, sampling=sampling))
    h = detector.sampler.transform(whole.x).tanh()
    distances = torch.cdist(h, h).where(adjacency(DATA) > 0, torch.inf)
    wanted = adjacency(DATA).sum(1, keepdim=True) * (detector.sampler.share if sampling else 1)
    kept = (distances.argsort().argsort() < wanted).float().fill_diagonal_(1)
    assert torch.equal(kept, looped(DATA)) != sampling
    hidden = whole.x
    for own, theirs in zip(detector.own, detector.theirs, strict=True):
        hidden = (own(hidden) + theirs(kept @ hidden / kept.sum(1, keepdim=True))).relu()
    z = detector.head(hidden)
    loss = cross_entropy(z + detector.costs.log()[DATA.y], DATA.y) + 2 * cross_entropy(h, DATA.y)
    check(detector, whole, z[:, 1] - z[:, 0], loss)
