"""The exported list of cases, as spreadsheets save it again."""

import pytest

from eddywatch.consumers.cli.verdict_file import read_judgements
from eddywatch.stream.errors import EddywatchError

CLEAN = "case_id,verdict,note\nc1,fraud,Zoë\nc2,clean,\nc3,,\n"


@pytest.fixture
def read(tmp_path):
    def read(content):
        (path := tmp_path / "cases.csv").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        judgements, faults = read_judgements(path)
        return faults or [(each.subject, each.fraud) for each in judgements]

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";").replace("fraud", "fraud\xa0").encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        "sep=;\nMarch, reviewed\n\n Verdict ;;Case ID\n Fraud ;a,b; 'c1\n;;\nNot fraud;;c2;\n;9;\n",
        'note,case_id,verdict\n"two\nlines",c1,YES\nnote,case_id,verdict\n,c2,0\nshort,c3\n',
        "alert_id,case_id,verdict\nc1,other,1.0\n,c2,FALSE\n",
        "case_id,verdict,known_verdict\nc1,fraud,clean\nc2,clean,mixed\nc3,Fraud,fraud\n",
    ],
)
def test_every_way_of_saving_gives_the_same(read, content):
    assert read(content) == [("c1", True), ("c2", False)]


def test_each_bad_row_is_named(read):
    maybe, nameless, long, broken = read(f'{CLEAN}c4,maybe,\n,fraud,\nc5,a,b,fraud\n"c6,fraud,\n')
    assert maybe == "line 5: expected the verdict fraud or clean, got 'maybe'"
    assert nameless == "line 6: it has a verdict, and no case_id or alert_id"
    assert long == "line 7: expected 3 columns, got 4"
    assert broken.startswith("line 8: expected a row of CSV")


def test_f_is_taken_neither_for_false_nor_for_fraud(read):
    assert read("case_id,verdict\nc1,F\n") == [
        "line 2: expected the verdict fraud or clean, got 'F'"
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"PK\x03\x04\x14\x00", "is a workbook"),
        (CLEAN.encode("utf-16")[:-1], "is not text"),
        (b"", "no row with the headings"),
        ("case_id,decision\nc1,fraud\n", "no row with the headings"),
        ("case_id,verdict,Verdict\nc1,,fraud\n", "two columns named verdict"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused_with_the_cause(read, content, cause):
    with pytest.raises(EddywatchError, match=cause):
        read(content)
