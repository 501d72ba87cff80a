"""From users' records and history files to transactions.

A source (`records` for JSON and Avro, `csv_file`, `parquet_file`) only finds each part's raw
value. What a value means is decided once, by `rules`, for topics and files alike.
"""

from eddywatch.stream.fields import Fields
from eddywatch.stream.reading.history import History
from eddywatch.stream.reading.listing import files_of
from eddywatch.stream.reading.rejects import Reject
from eddywatch.stream.reading.survey import Survey
from eddywatch.stream.reading.topics import Decoded, Decoder, encode

__all__ = ["Decoded", "Decoder", "Fields", "History", "Reject", "Survey", "encode", "files_of"]
