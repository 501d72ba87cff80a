"""The fan-in: strangers pay one account in a burst."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from eddywatch.models.explain.evidence import Account, Leg, sum_of
from eddywatch.models.explain.facts import strangers_text
from eddywatch.models.patterns.bursts import Bursts, best_bursts
from eddywatch.models.patterns.fans import bursts_of_strangers, new_with_strangers
from eddywatch.models.patterns.flows import Flows
from eddywatch.models.patterns.matches import Matches
from eddywatch.models.patterns.pattern import Pattern
from eddywatch.stream.edges import RECEIVER, SENDER
from eddywatch.stream.tensors import pick


class FanIn(Pattern):
    """A burst of receipts from strangers. It says more once the account passes their sum on.

    Its legs are newest first, so any such payment is the first.
    """

    name = "fan_in"

    def find(self, flows: Flows) -> Matches:
        spends, receipts = flows.new[SENDER], new_with_strangers(flows, RECEIVER)
        hubs = torch.cat([pick(flows.dst, receipts), pick(flows.src, spends)])
        bursts = bursts_of_strangers(flows, RECEIVER, torch.cat([receipts, spends]), hubs)
        found = [Matches.none(hubs.device)]
        if len(bursts):
            is_spend = pick(flows.src, bursts.roots) == pick(flows.dst, bursts.legs[:, 0])
            found = [bursts[~is_spend].with_root().strongest(), _passed_on(flows, bursts[is_spend])]
        return best_bursts(flows, Matches.join(found), RECEIVER)

    def describe(self, legs: Sequence[Leg]) -> tuple[str, Sequence[Account]]:
        hub = legs[-1].receiver
        receipts = [leg for leg in legs if leg.receiver == hub]
        text = strangers_text(hub, RECEIVER, receipts)
        suspects = [hub, *(leg.sender for leg in receipts)]
        if legs[0].sender == hub:
            text += f". It then sent {sum_of(legs[:1], 'money')} on to {legs[0].receiver}"
            suspects.insert(1, legs[0].receiver)
        return text, suspects


def _passed_on(flows: Flows, bursts: Bursts) -> Matches:
    """Each root is a payment after a burst of receipts, and stands first among the legs."""
    came = pick(flows.size, bursts.legs).cumsum(1)
    left = pick(flows.size, bursts.roots).unsqueeze(1)
    fits = flows.passes_on(came, left) & torch.logical_and(came, left)
    if not fits.any():
        return Matches.none(fits.device)
    promptness = flows.time_evidence(bursts.legs[:, 0], bursts.roots, SENDER)
    bursts = bursts.plus(flows.amount_evidence(came, left) + promptness.unsqueeze(1))
    passed = bursts.where(fits).strongest()
    return replace(passed, legs=torch.cat([passed.roots.unsqueeze(1), passed.legs], 1))
