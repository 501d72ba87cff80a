"""CS-GNN's neighbour sampling, and the bandit that tunes how many neighbours are kept."""

import math

import torch
from torch import Tensor, nn

from eddywatch.models.dense import dense
from eddywatch.models.static.base import SubgraphBatch
from eddywatch.models.static.layers import each_entry, row_sums
from eddywatch.stream.tensors import ascending

STEP = 0.02
REWARDS_WATCHED = 15
SETTLED_WITHIN = 2
RESOLUTION = 1 << 20


class NeighbourSampler(nn.Module):
    """A sampler that keeps the most similar share of each node's neighbours.

    The similarity of u and v is 1 - ‖h_u - h_v‖, where h = tanh(W x).
    """

    def __init__(self, features: int, share: float) -> None:
        super().__init__()
        self.transform = nn.Linear(features, 2)
        self.share = nn.Buffer(torch.tensor(share, dtype=torch.float64))
        self._similarity = math.nan
        self._rewards: list[int] = []

    def forward(self, part: SubgraphBatch, hops: int) -> Tensor:
        """A weight for each entry in the rows within `hops`, which makes each row a mean over the
        node and the neighbours that it keeps.

        Neighbours that tie with the last one kept stay too, so node numbers decide nothing.
        """
        graph = part.graph
        offsets, rows = graph.offsets[: graph.within(hops)], graph.entries(hops)[0]
        ranks = (rows << 32) | (self.distances(part, hops) * RESOLUTION).long()
        wanted = (graph.degrees(hops) * self.share - 1e-6).ceil().long()
        farthest = ascending(ranks).index_select(0, offsets + wanted)
        kept = (ranks <= farthest.index_select(0, rows)).float()
        return kept / row_sums(graph, kept, hops).index_select(0, rows)

    @torch.no_grad()
    def distances(self, part: SubgraphBatch, hops: int = 0) -> Tensor:
        """‖h_u - h_v‖ for each entry: in float64, so that rounding cannot change who is kept."""
        weight, bias = part.for_raw(self.transform.weight.double()), self.transform.bias.double()
        h = dense(part.raw[: part.graph.within(hops + 1)].double(), weight, bias).tanh_()
        # Pairs are gathered faster as scalars.
        points = part.graph.reach(torch.complex(*h.T), hops)
        gaps = each_entry(part.graph, points, torch.sub, hops)
        return gaps.real.square().addcmul_(gaps.imag, gaps.imag).sqrt_()

    @property
    def settled(self) -> bool:
        """Whether the latest rewards nearly cancel out. From then on the share is fixed."""
        latest = self._rewards[-REWARDS_WATCHED:]
        return len(latest) == REWARDS_WATCHED and abs(sum(latest)) <= SETTLED_WITHIN

    def reinforce(self, similarity: float) -> None:
        """After an epoch: keep more neighbours if the mean similarity rose, else fewer."""
        if not math.isnan(self._similarity) and not self.settled:
            self._rewards.append(1 if similarity > self._similarity else -1)
            self.share.add_(STEP * self._rewards[-1]).clamp_(STEP, 1)
        self._similarity = similarity
