"""A Gaussian mixture that is estimated from soft memberships."""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor

RIDGE = 1e-3  # added to each variance, so that a covariance can always be factored


class Mixture(NamedTuple):
    """A Gaussian mixture: its components' shares [k], means [k, d] and covariances [k, d, d].

    It is held in float64, because one outlier can make a covariance too ill-conditioned to factor
    in float32.
    """

    shares: Tensor
    means: Tensor
    covariances: Tensor

    @classmethod
    def of(cls, points: Tensor, memberships: Tensor) -> Self:
        """Estimates it from points [n, d] and their memberships [n, k]."""
        points, memberships = points.double(), memberships.double().T + 1e-12
        weights = memberships / memberships.sum(1, keepdim=True)
        means = weights @ points
        offsets = points - means.unsqueeze(1)
        # Not one batched product, which for a single point torch would send to Triton on CUDA.
        spread = torch.stack([(o.T * w) @ o for o, w in zip(offsets, weights, strict=True)])
        variances = spread.diagonal(dim1=1, dim2=2)
        ridge = torch.diag_embed(RIDGE + 1e-9 * variances)
        return cls(memberships.mean(1), means, spread + ridge)

    def whitening(self) -> tuple[Tensor, Tensor, Tensor]:
        """What `energy` needs: W and b that whiten a point for each component, and its peak."""
        factors = torch.linalg.cholesky(self.covariances)
        identity = torch.eye(factors.shape[1]).to(factors)
        inverse = torch.linalg.solve_triangular(factors, identity, upper=False)
        volumes = factors.diagonal(dim1=1, dim2=2).log().sum(1)
        peaks = self.shares.log() - volumes - len(identity) / 2 * math.log(2 * math.pi)
        # Not `inverse @ means`, whose gradient torch would send to Triton on CUDA.
        shift = -torch.linalg.vecdot(inverse, self.means.unsqueeze(1))
        return inverse.flatten(0, 1).float(), shift.flatten().float(), peaks.float()


def energy(points: Tensor, weight: Tensor, shift: Tensor, peaks: Tensor) -> Tensor:
    """-log Σ φ_k N(point; μ_k, Σ_k), given a mixture's `whitening`."""
    whitened = torch.addmm(shift.unsqueeze(1), weight, points.T)
    distances = whitened.square().unflatten(0, (len(peaks), -1)).sum(1)
    return -(peaks.unsqueeze(1) - distances / 2).logsumexp(0)
