"""The settings of DynGCN's gradient descent."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Descent:
    """The optimiser's settings. The defaults are the product's, and `paper` gives the original's.

    >>> Descent().epochs, Descent.paper().epochs
    (30, 100)
    """

    epochs: int = 30
    learning_rate: float = 0.003
    weight_decay: float = 0.0
    span: int = 3
    """Windows to a step, and so how far back-propagation reaches through the GRU."""

    balance: float = 0.5
    """Fraud weighs (clean / fraud) to this power."""

    label_dropout: float = 0.15
    """The share of steps that see no known fraud, so that the model outlasts a gap in labels."""

    averaging: float = 2.0
    """The parameters that are kept are a moving average over about this many epochs."""

    settling: float = 0.6
    """The share of the epochs that validation may not choose: early on it is mostly luck."""

    patience: int = 8
    """Training stops after this many epochs without a better validation score."""

    muon_rate: float = 0.0
    """If not 0, Muon learns the layers' matrices at this rate, in place of Adam. It needs a third
    of the epochs or fewer, but on Bitcoin Alpha it learned the noise in the labels too."""

    def for_planted(self) -> "Descent":
        """Planted schemes differ in each epoch, so more and longer steps pay. The decay keeps the
        network from running wild on a hub far larger than any that it was shown."""
        return replace(
            self,
            epochs=2 * self.epochs,
            learning_rate=(rate := 8 / 3 * self.learning_rate),
            muon_rate=rate,
            weight_decay=max(self.weight_decay, 5e-4),
            span=1,
            balance=0.8,
            averaging=self.averaging / 2,
        )

    @classmethod
    def paper(cls) -> "Descent":
        return cls(100, 0.001, 0.0005, label_dropout=0, averaging=0, settling=0, patience=100)
