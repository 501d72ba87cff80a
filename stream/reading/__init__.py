"""Reads transactions from a topic's messages and from history files.

Reading has two steps. An extractor (`records` for JSON and Avro, `columns` for CSV and Parquet)
finds the raw value of each part of a transaction. Then `Rules` parses those values, in the same way
for topics and files.
"""

from eddywatch.stream.fields import Fields
from eddywatch.stream.reading.history import History
from eddywatch.stream.reading.listing import files_of
from eddywatch.stream.reading.rejects import Reject
from eddywatch.stream.reading.survey import Survey
from eddywatch.stream.reading.topics import Decoded, Decoder, encode

__all__ = ["Decoded", "Decoder", "Fields", "History", "Reject", "Survey", "encode", "files_of"]
