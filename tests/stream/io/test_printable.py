import json
import sys
import unicodedata

from hypothesis import given
from hypothesis import strategies as st

from eddywatch.stream.io.printable import to_json, without_controls

DIRECTIONS = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}
UNSAFE = {"\u061c", "\u200e", "\u200f"} | {
    each
    for each in map(chr, range(sys.maxunicode + 1))
    if unicodedata.category(each) in ("Cc", "Zl", "Zp")
    or unicodedata.bidirectional(each) in DIRECTIONS
}


def test_no_control_or_direction_character_stays_raw():
    for each in UNSAFE:
        assert to_json({each: each}).decode("ascii").isprintable()
        assert without_controls(each).isprintable()


@given(st.text(st.sampled_from([*sorted(UNSAFE), *'\\"ué漢😀'])))
def test_json_parses_to_the_same_text(text):
    assert json.loads(to_json({text: [text]})) == {text: [text]}


def test_other_text_is_left_as_it_is():
    name = "Zoë\u00a0می\u200cرود 漢 😀"
    assert without_controls(name) == name
    assert to_json(name) == f'"{name}"'.encode()
