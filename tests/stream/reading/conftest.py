import pytest

from tests.stream.reading.forms import CLEAN, FORMS, Outcome, decode, load, write


@pytest.fixture(params=FORMS)
def read(request, tmp_path):
    """Reads clean records with these changes, from a topic and from each kind of file."""

    def read(*changes, **settings):
        records = [CLEAN | change for change in changes]
        if request.param != "topic":
            return load(write(tmp_path / f"history.{request.param}", records), **settings)
        decoded = decode(*records, **settings)
        return Outcome(decoded.transactions.records(), decoded.rejects)

    return read
