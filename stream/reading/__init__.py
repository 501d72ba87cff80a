"""Reads transactions from a topic's messages and from history files.

Reading has two steps. An extractor (`records` for JSON and Avro, `columns` for CSV and Parquet)
finds the raw value of each part of a transaction. Then `TransactionParser` parses those values, in
the same way for topics and files. It parses the plain values of a long column at once, through
Arrow: see `cells`.
"""

from eddywatch.stream.fields import Fields
from eddywatch.stream.reading.history import History
from eddywatch.stream.reading.listing import files_of
from eddywatch.stream.reading.profile import InputProfile
from eddywatch.stream.reading.rejects import Reject
from eddywatch.stream.reading.topics import DecodedTransactions, TransactionDecoder, encode

__all__ = [
    "DecodedTransactions",
    "Fields",
    "History",
    "InputProfile",
    "Reject",
    "TransactionDecoder",
    "encode",
    "files_of",
]
