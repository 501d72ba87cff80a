"""What known fraud adds to DynGCN's log-odds."""

from itertools import product

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from eddywatch.models.base_detector import Attribution
from eddywatch.models.dyngcn.receptive_field import ReceptiveField
from eddywatch.stream.features import CONSTANT, EDGE_FEATURES, FeatureSet, column, select


class KnownFraud(nn.Module):
    """A term that is 0 without known fraud, and never falls as there is more.

        Σ a f + b tanh(4 f),    where [a ; b] = softplus(U ReLU(h) + c)

    The sum is over the known fraud f of the two accounts, of their neighbours and of the pair. The
    head's hidden layer h sees none. A network that saw it freely would learn, from mules that were
    used once, that an account with known fraud is safe.
    """

    def __init__(self, width: int, features: FeatureSet) -> None:
        super().__init__()
        self._of_accounts, self._of_pair = features.account_fraud, features.edge_fraud
        self.gate = nn.Linear(width, 2 * (4 * len(self._of_accounts) + len(self._of_pair)))
        nn.init.constant_(self.gate.bias, -3)  # the many terms must begin small

    def read(self, field: ReceptiveField) -> Tensor:
        """f [transactions, features]: the sender's and then its neighbours', likewise for the
        receiver, and the pair's."""
        (smoothed,) = field.frames[: len(field.features)].gather([-1])
        around = select(smoothed, self._of_accounts) / smoothed[:, column(CONSTANT), None]
        accounts = field.for_ends(torch.cat([select(field.features, self._of_accounts), around], 1))
        of_pair = select(field.edge_features, self._of_pair, EDGE_FEATURES)
        return torch.cat([*(accounts.index_select(0, end) for end in field.ends), of_pair], 1)

    def forward(self, hidden: Tensor, fraud: Tensor) -> Tensor:
        """[transactions, features]: what each adds."""
        slope, step = softplus(self.gate(hidden.relu())).tensor_split(2, 1)
        return slope * fraud + step * (4 * fraud).tanh()

    def attribute(self, hidden: Tensor, fraud: Tensor) -> Attribution:
        """The same by name, without the neighbours'."""
        parts = self(hidden, fraud).split([len(self._of_accounts)] * 4 + [len(self._of_pair)], 1)
        of_accounts = product(("sender", "receiver"), self._of_accounts)
        names = *of_accounts, *product(["transaction"], self._of_pair)
        return Attribution(names, torch.cat(parts[::2], 1))
