"""The part of SQL that a condition may use, checked on the syntax tree from DuckDB's parser.

Whatever is not listed here is refused. What is listed reads nothing but its arguments, and gives
no more text than it takes.
"""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

import duckdb

from eddywatch.models.rules.inputs import Kind

Node: TypeAlias = dict[str, Any]
"""An expression, in the form of DuckDB's `json_serialize_sql`."""

MOST_CHARS = 10_000
"""Room for a list of a thousand card ranges. A condition is planned again for each batch."""

MOST_BRACKETS, MOST_DEPTH = 12, 60
"""Of nesting in the text and in the tree, so that neither the parser nor a walk runs away."""

MOST_WILDCARDS = 3
"""In a LIKE pattern. Matching backtracks at each `%`, as a regular expression here does not."""

_ARITHMETIC = ("+", "-", "*", "/", "//", "%", "abs", "round", "floor", "ceil", "trunc", "sqrt")
_LIKE = ("~~", "!~~", "~~*", "!~~*")
_PATTERNS = (*_LIKE, "regexp_matches", "regexp_full_match")
_INTERVALS = ("to_seconds", "to_minutes", "to_hours", "to_days")  # as INTERVAL 2 HOUR is parsed
_TIME_PARTS = ("year", "month", "day", "hour", "minute", "isodow", "date_part")

OF_NUMBERS = frozenset({*_ARITHMETIC, "ln", "log10"})
"""The functions that take numbers."""

FUNCTIONS: dict[str, Kind | None] = {
    **dict.fromkeys((*OF_NUMBERS, *_TIME_PARTS, "length"), "number"),
    **dict.fromkeys(("lower", "upper", "trim", "left", "right", "substring", "split_part"), "text"),
    **dict.fromkeys((*_PATTERNS, "contains", "starts_with", "ends_with"), "boolean"),
    **dict.fromkeys(_INTERVALS, "time"),
    **dict.fromkeys(("least", "greatest")),
}
"""What each gives. None is whatever its arguments are."""

CASTS: dict[str, Kind] = {
    **dict.fromkeys(("INTEGER", "BIGINT", "DOUBLE", "FLOAT", "DECIMAL"), "number"),
    **dict.fromkeys(("DATE", "TIME", "TIMESTAMP", "INTERVAL"), "time"),
    **dict.fromkeys(("VARCHAR", "TEXT"), "text"),
    "BOOLEAN": "boolean",
}

_OPERATORS = {
    "OPERATOR_NOT",
    "OPERATOR_IS_NULL",
    "OPERATOR_IS_NOT_NULL",
    "OPERATOR_COALESCE",
    "COMPARE_IN",
    "COMPARE_NOT_IN",
}
_CLASSES = {"COLUMN_REF", "CONSTANT", "COMPARISON", "CONJUNCTION", "BETWEEN", "CASE", "TYPE"}
_REPEATS_ITS_SUBJECT = {"COMPARE_BETWEEN", "COMPARE_NOT_BETWEEN", "COMPARE_IN", "COMPARE_NOT_IN"}
_WORD = re.compile(r"\w+|.", re.DOTALL)


def check_text(condition: str) -> None:
    """Refuses, with a ValueError, what would be too costly even to parse."""
    if not condition.strip():
        raise ValueError("its condition is empty")
    if len(condition) > MOST_CHARS:
        raise ValueError(
            f"it has over {MOST_CHARS:,} characters. Put a long list of accounts in [[watch]]"
        )
    encoded = condition.encode()  # the tokens' places are in bytes
    starts = (encoded[at : at + 8].decode(errors="ignore") for at, _ in duckdb.tokenize(condition))
    words = [found[0].lower() for each in starts if (found := _WORD.match(each))]
    steps = ((each in ("(", "[", "{", "case")) - (each in (")", "]", "}", "end")) for each in words)
    if max(accumulate(steps), default=0) > MOST_BRACKETS:
        raise ValueError(f"it nests brackets over {MOST_BRACKETS} deep")
    if any(word == "case" and following != "when" for word, following in pairwise(words)):
        raise ValueError("write CASE WHEN x = 1 THEN ..., in place of CASE x WHEN 1 THEN ...")


def check_tree(node: Node, depth: int = 0) -> None:
    """Refuses, with a ValueError, any syntax that is not listed."""
    if depth > MOST_DEPTH:
        raise ValueError(f"it nests operators over {MOST_DEPTH} deep")
    parts = children(node)
    if node["class"] == "FUNCTION":
        _check_call(node, parts)
    elif node["class"] == "CAST":
        if (name := cast_type(node)) not in CASTS:
            raise ValueError(f"it casts to {name}. The types are {', '.join(CASTS)}")
    elif node["class"] not in _CLASSES and node["type"] not in _OPERATORS:
        what = node["type"].removeprefix("OPERATOR_").replace("_", " ").lower()
        raise ValueError(f"it uses syntax that a condition may not ({what})")
    for each in parts:
        check_tree(each, depth + 1)
    if node["type"] in _REPEATS_ITS_SUBJECT and any(
        each["type"] in _REPEATS_ITS_SUBJECT for part in parts for each in walk(part)
    ):
        raise ValueError("it has an IN or a BETWEEN inside another")


def children(node: Node) -> list[Node]:
    """The expressions directly within it, under whatever key."""
    return [each for value in node.values() for each in _expressions_in(value)]


def walk(node: Node) -> Iterator[Node]:
    yield node
    for each in children(node):
        yield from walk(each)


def cast_type(node: Node) -> str:
    return str((node.get("type_expr") or {}).get("type_name")).upper()


def _expressions_in(value: Any) -> Iterator[Node]:
    if isinstance(value, dict) and "class" in value:
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _expressions_in(each)


def _check_call(node: Node, arguments: list[Node]) -> None:
    name = ".".join(node["qualified_name"]["path"]).lower()
    if name not in FUNCTIONS:
        (near,) = get_close_matches(name, filter(str.isidentifier, FUNCTIONS), 1, 0)
        raise ValueError(f"a condition may not call {name}. The nearest function is {near}")
    if name in (*_PATTERNS, "date_part") and len(arguments) > 1:
        quoted = arguments[name != "date_part"]
        if quoted["class"] != "CONSTANT":
            raise ValueError("a pattern, or the name of a part of a date, must be text in quotes")
        if name in _LIKE and quoted["literal"].get("text", "").count("%") > MOST_WILDCARDS:
            raise ValueError(f"a LIKE pattern has over {MOST_WILDCARDS} of %. Use regexp_matches")
