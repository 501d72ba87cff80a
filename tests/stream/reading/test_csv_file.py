"""CSV as spreadsheets and people save it."""

import pytest

from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.reading import Fields, History
from eddywatch.stream.reading.rejects import MAX_RECORD_BYTES
from tests.stream.reading.forms import load

HEADER = "src,dst,amount,ts\n"
ROWS = "Zoë,007,3958.5,2026-03-01 12:00\n#7,O'Neil,-8.25,2026-03-14 09:30\n"
TEXT = HEADER + ROWS
EXPECTED = [
    dict(zip(["id", "src", "dst", "amount", "ts"], row, strict=True))
    for row in [
        ("row-1-fbbdce70", "Zoë", "007", 3958.5, "2026-03-01T12:00:00Z"),
        ("row-2-fbbdce70", "#7", "O'Neil", -8.25, "2026-03-14T09:30:00Z"),
    ]
]
GERMAN = "Zoë;007;3.958,50;01.03.2026 12:00\n#7;O'Neil;-8,25;14.03.2026 09:30\n"
BY_NUMBER = {"src": 1, "dst": 2, "ts": 4}
SAVED = {
    "clean": TEXT,
    "semicolons": TEXT.replace(",", ";"),
    "tabs": TEXT.replace(",", "\t"),
    "bars": TEXT.replace(",", "|"),
    "spaces after commas": TEXT.replace(",", ", "),
    "quoted": '"' + TEXT.replace(",", '","').replace("\n", '"\n"')[:-1],
    "German": HEADER.replace(",", ";") + GERMAN,
    "American": HEADER + 'Zoë,007,"$3,958.50",3/1/26 12:00 PM\n#7,O\'Neil,(8.25),3/14/26 9:30 AM',
    "byte-order mark": "\ufeff" + TEXT,
    "Windows line ends": TEXT.replace("\n", "\r\n"),
    "mixed line ends": TEXT.replace("\n", "\r", 1),
    "header's case": "SRC,Dst , Amount,Ts\n" + ROWS,
    "title": "Transfers, March 2026\n\n" + TEXT,
    "padded title": "Transfers,,,\n,,,\n" + TEXT,
    "sep line": "sep=;\n" + TEXT.replace(",", ";"),
    "empty rows": TEXT.replace("\n", "\n,,,\n \n\n"),
    "empty last column": TEXT.replace("\n", ",\n"),
    "commas after rows": HEADER + ROWS.replace("\n", ",\n"),
    "comma after header": HEADER.replace("\n", ",\n") + ROWS,
}


@pytest.fixture
def saved(tmp_path):
    def saved(content, **settings):
        path = tmp_path / "history.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load(path, **settings)

    return saved


@pytest.mark.parametrize("mapping", [{}, BY_NUMBER], ids=["by name", "by number"])
@pytest.mark.parametrize("form", SAVED)
def test_a_saved_file_gives_the_clean_result(saved, form, mapping):
    outcome = saved(SAVED[form], currency="none", **mapping)
    assert (outcome.records, outcome.rejects) == (EXPECTED, [])


@pytest.mark.parametrize("rows", [ROWS, GERMAN])
def test_no_header(saved, rows):
    assert saved(rows, amount=3, **BY_NUMBER).records == EXPECTED


def test_a_bad_first_row_is_not_taken_for_a_header(saved):
    outcome = saved("A,B,12,never\n" + ROWS, **BY_NUMBER)
    assert [(each.position, each.code) for each in outcome.rejects] == [("line 1", "bad_time")]


def test_no_header_and_no_mapping(saved):
    with pytest.raises(EddywatchError, match=r"First row: 'Zoë', '007'.*--src.*by number"):
        saved(ROWS)


def test_a_name_that_the_header_has_twice(saved):
    text = "Timestamp,From Bank,Account,To Bank,Account\n2026/03/01 12:00,010,80A,011,80B\n"
    with pytest.raises(EddywatchError, match="columns 3 and 5 are each named 'account'"):
        saved(text, src="from bank+account", dst="4+5", ts="timestamp")
    outcome = saved(text, src="from bank+3", dst="4+5", ts="timestamp")
    assert (outcome.column("src"), outcome.column("dst")) == (["010/80A"], ["011/80B"])


@pytest.mark.parametrize("separator", ";\t")
def test_a_lone_point_between_semicolons_or_tabs_is_not_guessed(saved, separator):
    text = HEADER + "A,B,3.958,2026-03-01\nA,B,12,2026-03-01\n"
    with pytest.raises(EddywatchError, match=r"'3.958' is ambiguous.*--decimal-mark comma"):
        saved(text.replace(",", separator))


@pytest.mark.parametrize("null", ["NULL", "\\N", "#N/A", "n/a", "NA", "nan"])
def test_a_word_for_nothing_is_an_empty_cell(saved, null):
    rows = "?,A,B,NULL,2026-03-01,?,?\n" * 2 + "t,A,?,1,2026-03-01,0,\n"
    outcome = saved("id,src,dst,amount,ts,label,label_ts\n" + rows.replace("?", null))
    assert [id[:5] for id in outcome.column("id")] == ["row-1", "row-2"]
    assert outcome.column("amount") == [None, None]
    assert [(each.position, each.code) for each in outcome.rejects] == [("line 4", "missing_field")]


@pytest.mark.parametrize(
    ("row", "code"),
    [
        (b"A,B,12", "bad_row"),
        (b"A,B,1,234.50,2026-03-01", "bad_row"),
        (b'"A,B,12,2026-03-01', "bad_row"),
        (b'"A"x,B,12,2026-03-01', "bad_row"),
        (b"\xe9,B,12,2026-03-01", "not_utf8"),
        (b"Total,,3950.25,", "missing_field"),
        (b"x" * 3 * MAX_RECORD_BYTES, "too_large"),
    ],
    ids=lambda each: repr(each[:16]),
)
@pytest.mark.parametrize("copies", [1, 200])
def test_a_broken_row_costs_only_itself(saved, row, code, copies):
    outcome = saved(TEXT.encode() + row + b"\n" + ROWS.encode() * copies)
    assert [(each.position, each.code) for each in outcome.rejects] == [("line 4", code)]
    assert len(outcome.records) == 2 + 2 * copies


@pytest.mark.parametrize("first", ['A,B,2026-03-01,"urgent', '"A,a",B,"2026-03-01,urgent'])
def test_two_stray_quotes_do_not_swallow_the_rows_between(saved, first):
    rows = 'C,D,2026-03-01,\n\nE,F,2026-03-01,monitor 27"\nG,H,2026-03-01,"two,\nlines"\n'
    outcome = saved(f"src,dst,ts,memo\n{first}\n{rows}")
    assert [(each.position, each.code) for each in outcome.rejects] == [("line 2", "bad_row")]
    assert outcome.column("src") == ["C", "E", "G"]


def test_positions_are_the_lines_that_an_editor_shows(saved):
    outcome = saved(HEADER + '"A\nA",B,1,2026-03-01\n\nA,,1,2026-03-01\n')
    assert [each.position for each in outcome.rejects] == ["line 5"]


def test_another_encoding_is_named_and_can_be_set(saved):
    with pytest.raises(EddywatchError, match=r"not utf-8 text: set --encoding"):
        saved(TEXT.encode("utf-16"))
    assert "--encoding" in saved(TEXT.encode("cp1252")).rejects[0].message
    for encoding in ("utf-16", "cp1252"):
        assert saved(TEXT.encode(encoding), encoding=encoding).records == EXPECTED


def test_a_currency_sign_in_another_encoding_names_the_setting(saved):
    content = "src;dst;amount;ts\nA;B;9,50 €;14.03.2026\n".encode("cp1252")
    with pytest.raises(EddywatchError, match=r"amount: .*set --encoding"):
        saved(content)
    assert saved(content, encoding="cp1252").column("amount") == [9.5]


def test_a_separator_that_cannot_be_sniffed_can_be_set(saved):
    with pytest.raises(EddywatchError, match="--separator"):
        saved(TEXT.replace(",", "~"))
    assert saved(TEXT.replace(",", "~"), separator="~").records == EXPECTED


@pytest.mark.parametrize("name", ["Label Ts", "labelTs", "LABEL-TS"])
def test_a_columns_words_may_be_joined_in_any_way(tmp_path, name):
    (path := tmp_path / "history.csv").write_text(
        f"src,dst,ts,label,{name}\nA,B,1772366400,1,1772366460\n"
    )
    with History(path, Fields()) as history:
        assert next(history.batches())["label_ts_us"].tolist() == [1772366460_000000]


@pytest.mark.parametrize("total", ["Summe;3.950,25", "Summe;;3.950,25;", "2 Buchungen"])
def test_a_row_of_totals_does_not_hide_the_separator(saved, total):
    for header, mapping in [(HEADER.replace(",", ";"), {}), ("", BY_NUMBER | {"amount": 3})]:
        outcome = saved(f"{header}{GERMAN}{total}\n", **mapping)
        assert (outcome.records, len(outcome.rejects)) == (EXPECTED, 1)


@pytest.mark.parametrize(
    "row", ['A","B","1","2026-03-01"', '"A",B",1,2026-03-01', 'A",B",1,20260301']
)
def test_a_lost_quote_makes_no_new_account(saved, row):
    outcome = saved(f'{HEADER}{row}\n"27"" screen""",Joe "JJ",1,2026-03-01\n')
    assert [(each.position, each.code) for each in outcome.rejects] == [("line 2", "bad_row")]
    assert (outcome.column("src"), outcome.column("dst")) == (['27" screen"'], ['Joe "JJ"'])


@pytest.mark.parametrize("gap", [" ", "\t", "   ", " \t", ","])
@pytest.mark.parametrize("marker", "#%")
def test_an_edge_list_with_comments(saved, gap, marker):
    lines = [
        "# directed, weighted",
        "# 2 2 2",
        "7|8|1|1772366400",
        '# the "second, half',
        "#from|to|weight|time",
        "# 9|9|1|1772366400",
        "8|7|1|1772366460",
        "#end",
    ]
    outcome = saved("\n".join(lines).replace("|", gap).replace("#", marker), **BY_NUMBER)
    assert (outcome.column("src"), outcome.rejects) == (["7", "8"], [])


@pytest.mark.parametrize("header", ["# src dst ts", "#src dst ts", "% src,dst,ts", "#src\tdst\tts"])
def test_a_header_that_is_a_comment(saved, header):
    assert saved(f"{header}\nA{header[-3]}B{header[-3]}20260301").column("src") == ["A"]


def test_a_cell_that_starts_like_a_comment_is_a_cell(saved):
    assert saved("#,src,dst,ts\n1,A,B,20260301", id="#").column("id") == ["1"]
    assert saved("memo,src,dst,ts\n# 12 rent,A,B,20260301").column("src") == ["A"]


def test_a_comment_keeps_its_place_in_the_numbering_of_rows(saved):
    assert saved(f"{HEADER}# March\n{ROWS}").column("id") == ["row-2-fbbdce70", "row-3-fbbdce70"]
