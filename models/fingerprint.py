"""What a model keeps of the history that it was trained on, to know its transactions again."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from eddywatch.stream.keys import mix
from eddywatch.stream.times import NEVER
from eddywatch.stream.transactions import Transactions

MOST_WORDS = 1 << 21
"""That is 16 MiB. Past four million transactions the filter fills up, and errs more often."""

_BITS_EACH, _MOST_A_WORD = 6, 2  # so it mistakes about 1 in 2,000 others for its own, or fewer


@dataclass
class Fingerprint:
    """A history's time span, and a blocked Bloom filter of its transactions.

    It knows a transaction by its accounts, time and amount. An id may be only a row's number,
    which differs between a file and a topic. It is never wrong outside the time span, or about one
    of its own.

    Example:
        >>> fingerprint = Fingerprint()
        >>> fingerprint.add(Transactions.of(["t1", "t2"], [*"AB"], [*"BC"], [1, 3], 9.5))
        >>> asked = Transactions.of(["x", "y", "z"], [*"AAB"], [*"BCC"], [1, 2, 4], 9.5)
        >>> fingerprint.folded().has(asked).tolist()
        [True, False, False]
    """

    words: NDArray[np.int64] = field(default_factory=lambda: np.zeros(MOST_WORDS, np.int64))
    """A power of two of them. All of a transaction's bits are in one."""

    count: int = 0
    first_us: int = -NEVER
    last_us: int = NEVER

    def add(self, transactions: Transactions) -> None:
        np.bitwise_or.at(self.words, *self._places_and_bits(transactions))
        self.count += len(transactions)
        self.first_us = int(transactions["ts_us"].min(initial=self.first_us))
        self.last_us = int(transactions["ts_us"].max(initial=self.last_us))

    def folded(self) -> "Fingerprint":
        """The same in as few words as its count allows."""
        size = min(1 << (self.count // _MOST_A_WORD).bit_length(), len(self.words))
        words = np.zeros(size, np.int64)
        np.bitwise_or.at(words, (filled := np.flatnonzero(self.words)) % size, self.words[filled])
        return Fingerprint(words, self.count, self.first_us, self.last_us)

    def has(self, transactions: Transactions) -> NDArray[np.bool_]:
        ts_us = transactions["ts_us"]
        if not (is_within := (self.first_us <= ts_us) & (ts_us <= self.last_us)).any():
            return is_within
        places, bits = self._places_and_bits(transactions)
        return is_within & (self.words[places] & bits == bits)

    def _places_and_bits(self, each: Transactions) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        amounts = np.nan_to_num(each["amount"]).view(np.int64)
        keys = mix(mix(mix(each["src_key"], each["dst_key"]), each["ts_us"]), amounts)
        positions = keys[:, None] >> 58 - 6 * np.arange(_BITS_EACH) & 63  # from the top 36 bits
        return keys % len(self.words), np.bitwise_or.reduce(1 << positions, 1)
