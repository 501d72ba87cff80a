"""The fan-out: one account pays strangers in a burst."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from eddywatch.models.explain.evidence import Account, Leg, sum_of
from eddywatch.models.explain.facts import strangers_text
from eddywatch.models.patterns.bursts import Bursts, best_bursts
from eddywatch.models.patterns.fans import bursts_of_strangers, new_with_strangers
from eddywatch.models.patterns.flows import Flows
from eddywatch.models.patterns.matches import NO_LEG, Matches
from eddywatch.models.patterns.pattern import Pattern
from eddywatch.stream.edges import RECEIVER, SENDER
from eddywatch.stream.tensors import pick

FUNDINGS = 8
"""The latest receipts among which a fan-out's source is looked for."""


class FanOut(Pattern):
    """A burst of payments to strangers. It says more if the account had just been sent their sum.

    Its legs are newest first, so any such receipt is the last.
    """

    name = "fan_out"

    def find(self, flows: Flows) -> Matches:
        payments = new_with_strangers(flows, SENDER)
        bursts = bursts_of_strangers(flows, SENDER, payments, pick(flows.src, payments))
        found = _funded(flows, bursts) if len(bursts) else Matches.none(payments.device)
        return best_bursts(flows, found, SENDER)

    def describe(self, legs: Sequence[Leg]) -> tuple[str, Sequence[Account]]:
        hub = legs[0].sender
        payments = [leg for leg in legs if leg.sender == hub]
        text = strangers_text(hub, SENDER, payments)
        suspects = [hub, *(leg.receiver for leg in payments)]
        if legs[-1].receiver == hub:
            text += f". It had just received {sum_of(legs[-1:], 'money')} from {legs[-1].sender}"
            suspects.insert(1, legs[-1].sender)
        return text, suspects


def _funded(flows: Flows, bursts: Bursts) -> Matches:
    """With the receipt that best explains each burst of payments, if any, as its last leg."""
    roots, legs = bursts.roots, bursts.legs.unsqueeze(2)
    hubs, ticks = pick(flows.src, roots), pick(flows.ticks, roots)
    sources = flows.inflows.latest_padded(hubs, ticks, FUNDINGS).unsqueeze(1)
    came, left = pick(flows.size, sources), pick(flows.size, legs).cumsum(1)
    fits = flows.passes_on(came, left) & torch.logical_and(came, left) & (sources != NO_LEG)
    fits &= pick(flows.ticks, sources) <= pick(flows.ticks, legs)
    if not fits.any():
        return bursts.with_root().strongest()
    funding = flows.amount_evidence(came, left) + flows.time_evidence(sources, legs, RECEIVER)
    funding, best = funding.masked_fill_(~fits, 0).clamp_(min=0).max(2)
    source = sources[:, 0].gather(1, best).masked_fill_(funding == 0, NO_LEG)

    bursts = bursts.with_root().plus(funding)
    found, source = bursts.strongest(), source.gather(1, bursts.evidence.argmax(1, keepdim=True))
    return replace(found, legs=torch.cat([found.legs, source], 1))
