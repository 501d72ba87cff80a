"""A pattern: money goes to an account, and comes straight back."""

from collections.abc import Sequence

import torch
from pydantic import Field

from eddywatch.models.detector import DetectorOptions
from eddywatch.models.explain.evidence import Account, Leg, span_of, sum_of
from eddywatch.models.patterns import NO_LEG, Flows, Matches, Pattern
from eddywatch.stream.edges import SENDER

_RECEIPTS = 8  # only an account's latest are tried, so that a shop costs no more than a person


class RoundTrip(Pattern):
    """A payment back to someone who has just sent about the same amount."""

    name = "round_trip"

    class Options(DetectorOptions, frozen=True):
        least_amount: float = Field(1000, gt=0)
        tolerance: float = Field(0.02, ge=0, le=1)
        """The share by which the two amounts may differ."""

    def find(self, flows: Flows) -> Matches:
        new = flows.new[SENDER]
        receipts = flows.inflows.latest_padded(flows.src[new], flows.ticks[new], _RECEIPTS)
        back = new[:, None].expand_as(receipts)
        came, left = flows.size[receipts], flows.size[back]
        fits = (receipts != NO_LEG) & (flows.src[receipts] == flows.dst[back])
        fits &= (came >= self.options.least_amount) & (
            (came - left).abs() <= self.options.tolerance * came
        )
        there, back = receipts[fits], back[fits]
        evidence = flows.hop_evidence(there, back) + flows.origin_evidence(flows.dst[back])
        return flows.matches(back, torch.stack([there, back], 1), evidence)

    def describe(self, legs: Sequence[Leg]) -> tuple[str, Sequence[Account]]:
        there, back = legs
        text = f"{there.sender} sent {sum_of([there], 'money')} to {there.receiver}, and had"
        text += f" {sum_of([back], 'it')} back within {span_of(legs)}"
        return text, [there.sender, there.receiver]
