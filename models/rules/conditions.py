"""Conditions in SQL, which DuckDB evaluates over a whole batch."""

import logging
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import duckdb
import numpy as np
import orjson
import pyarrow as pa
from numpy.typing import NDArray

from eddywatch.models.rules import syntax
from eddywatch.models.rules.inputs import TYPES, Input, Kind
from eddywatch.models.rules.syntax import Node, children
from eddywatch.stream.store.batch import Batch

log = logging.getLogger(__name__)

_SANDBOX: dict[str, Any] = {
    "threads": 1,
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
    "ieee_floating_point_ops": False,  # or 0 / 0 would be NaN, which is larger than any number
}
"""A second line of defence, behind the check of the syntax."""

_NEEDS_A_FLAG = {"status": "--status", "failed": "--failed"}
_SAME_KIND = ("COMPARISON", "BETWEEN", "COMPARE_IN", "COMPARE_NOT_IN")
_ORDERS = ("LESSTHAN", "GREATERTHAN", "BETWEEN")
_DIGITS = "replace(lower(x), 'n', '?')"  # a cast would take nan, inf and infinity for numbers
_NUMBER = f"TRY_CAST({_DIGITS} AS DOUBLE)"
_IN_UTC = "CAST(CAST(x AS TIMESTAMPTZ) AS TIMESTAMP)"  # a direct cast would drop an offset

MOST_RETRIES = 128
"""Queries for one condition that fails on a batch. To single out one row of 4,096 takes 25."""


@dataclass(frozen=True)
class Condition:
    """A condition that has been checked, with SQL for it that is null on a row where it fails."""

    text: str
    sql: str
    reads: tuple[str, ...]
    """The names of its inputs."""

    needs_labels: bool


class _Source:
    """The table that a query reads. To register each batch anew would double the time of one."""

    table: pa.Table

    def __arrow_c_schema__(self) -> object:
        return self.table.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.table.__arrow_c_stream__(requested_schema)


class Evaluator:
    """A private DuckDB database that evaluates conditions. `add` each, and then ask what `matches`.

    It runs SQL that is written anew from the checked syntax tree, and never the user's own text.
    """

    def __init__(self, inputs: Mapping[str, Input]) -> None:
        self._inputs, self._conditions = inputs, list[Condition]()
        self._database = duckdb.connect(config=_SANDBOX)
        self._database.execute("PRAGMA disable_optimizer")  # it takes longer than the work
        self._database.execute("SET TimeZone = 'UTC'")
        self._statement: duckdb.Statement | None = None
        self._source, self._failed = _Source(), set[Condition]()
        self._bare = self._parse("NULL")

    def add(self, text: str) -> Condition:
        """Raises a ValueError that says what is wrong with it."""
        syntax.check_text(text)
        node = self._expression(text)
        syntax.check_tree(node)
        for each in _references(node):
            each["column_names"] = [self._name(each)]
        reads = tuple(dict.fromkeys(map(self._name, _references(node))))
        self._spell_out(node)
        self._check_is_test(node)
        self._guard(node)
        self._check_is_test(node)
        needs_labels = any(self._inputs[name].needs_labels for name in reads)
        self._conditions.append(condition := Condition(text, self._sql(node), reads, needs_labels))
        self._statement = None
        return condition

    def read(self, batch: Batch) -> pa.Table:
        """The inputs that the conditions read, by name."""
        names = dict.fromkeys(["amount", *(n for each in self._conditions for n in each.reads)])
        return pa.table({name: self._inputs[name].column(batch) for name in names})

    def matches(self, values: pa.Table) -> NDArray[np.bool_]:
        """[conditions, rows], from what `read` gave. Null is no match."""
        self._source.table = values
        if not self._statement:
            self._database.register("batch", self._source)
            self._database.execute(f"PREPARE rules AS {_query(self._conditions)}")  # planned once
            (self._statement,) = self._database.extract_statements("EXECUTE rules")
        try:
            return self._run(self._statement)
        except duckdb.Error:  # TRY lets a few kinds of error through
            return np.vstack([self._run_alone(each, values) for each in self._conditions])

    def _run(self, query: duckdb.Statement | str) -> NDArray[np.bool_]:
        return np.stack([*self._database.execute(query).fetchnumpy().values()])

    def _run_alone(self, condition: Condition, values: pa.Table) -> NDArray[np.bool_]:
        """[rows]. It halves whatever fails, until it has the rows at fault or runs out of tries."""
        hits, spans = np.zeros(len(values), bool), deque([(0, len(values))])
        for _ in range(MOST_RETRIES):
            if not spans:
                break
            start, end = spans.popleft()
            self._source.table = values[start:end]
            try:
                (hits[start:end],) = self._run(_query([condition]))
            except duckdb.Error as error:
                self._warn_once(condition, error)
                if (middle := (start + end) // 2) > start:
                    spans += (start, middle), (middle, end)
        return hits

    def _warn_once(self, condition: Condition, error: duckdb.Error) -> None:
        if condition not in self._failed:
            self._failed.add(condition)
            cause = _first_line(str(error)).partition(":")[0]  # the rest may quote a record
            log.warning("The condition %s failed on a transaction (%s)", condition.text, cause)

    def _parse(self, selected: str) -> Node:
        ((tree,),) = self._database.execute(
            "SELECT json_serialize_sql(?)", [f"SELECT {selected}"]
        ).fetchall()
        try:
            parsed: Node = orjson.loads(tree)
        except orjson.JSONDecodeError:
            raise ValueError(f"it nests operators over {syntax.MOST_DEPTH} deep") from None
        if parsed["error"]:
            raise ValueError(_first_line(parsed["error_message"]))
        return parsed

    def _expression(self, text: str) -> Node:
        """The one expression that the text is, with no other clause or statement."""
        parsed = self._parse(text)
        selected = parsed["statements"][0]["node"].get("select_list", [])
        if not selected or selected[0]["alias"] or parsed != self._selecting(selected[0]):
            raise ValueError("expected one condition, such as amount > 5000 and first_contact")
        node: Node = selected[0]
        return node

    def _selecting(self, node: Node) -> Node:
        (statement,) = self._bare["statements"]
        select = statement["node"] | {"select_list": [node]}
        return self._bare | {"statements": [statement | {"node": select}]}

    def _name(self, reference: Node) -> str:
        name = ".".join(reference["column_names"]).lower()
        if name in self._inputs:
            return name
        if flag := _NEEDS_A_FLAG.get(name):
            raise ValueError(f"it reads {name}, which needs {flag}")
        (near,) = get_close_matches(name, self._inputs, 1, 0)
        raise ValueError(
            f"there is no field {name!r}. The nearest is {near}. Text goes in 'single quotes', and"
            " a field of your own must be in --attributes or --entities"
        )

    def _kind(self, node: Node) -> Kind | None:
        """What it gives, or None for null."""
        match node["class"]:
            case "COLUMN_REF":
                return self._inputs[self._name(node)].kind
            case "CONSTANT":
                kinds: dict[str, Kind] = {"STRING": "text", "BOOLEAN": "boolean"}
                literal = node["literal"]["kind"]
                return None if literal == "NULL_LITERAL" else kinds.get(literal, "number")
            case "CAST":
                return syntax.CASTS[syntax.cast_type(node)]
        if alike := _results(node):
            found = {*map(self._kind, alike)}
            return next((each for each in TYPES if each in found), None)
        if node["class"] != "FUNCTION":
            return "boolean"
        name = node["function_name"].lower()
        is_time = name in ("+", "-") and "time" in map(self._kind, children(node))
        return "time" if is_time else syntax.FUNCTIONS[name]

    def _spell_out(self, node: Node) -> None:
        """Rewrites whatever DuckDB would read in another way than a rule's author means it."""
        for each in children(node):
            self._spell_out(each)
        if node["class"] == "CAST":
            self._read_cast(node)
        else:
            self._read_operands(node)
        if node.get("function_name") == "//":  # which divides doubles as / does
            self._wrap(node, "trunc(x)")

    def _read_cast(self, node: Node) -> None:
        if self._kind(node["child"]) == "text":
            if syntax.cast_type(node) == "TIMESTAMP":
                self._wrap(node["child"], _IN_UTC)
            elif self._kind(node) == "number":
                self._wrap(node["child"], _DIGITS)

    def _read_operands(self, node: Node) -> None:
        """Reads text as a timestamp or a number where it meets one. Two fields that are put in
        order are numbers too."""
        is_alike = node["class"] in _SAME_KIND or node["type"] in _SAME_KIND
        is_arithmetic = node.get("function_name", "").lower() in syntax.OF_NUMBERS
        operands = children(node) if is_alike or is_arithmetic else _results(node)
        kinds = [*map(self._kind, operands)]
        texts = [each for each, kind in zip(operands, kinds, strict=True) if kind == "text"]
        is_order = any(each in node["type"] for each in _ORDERS)
        of_fields = is_order and all(each["class"] == "COLUMN_REF" for each in operands)
        if "time" in kinds:
            if texts and self._type_of(operands[kinds.index("time")]) == "TIMESTAMP":
                for each in texts:
                    self._wrap(each, _IN_UTC)
        elif is_arithmetic or of_fields or "number" in kinds:
            for each in texts:
                if each["class"] != "CONSTANT":
                    self._wrap(each, _NUMBER)

    def _guard(self, node: Node) -> None:
        """Makes each test between the ANDs and ORs null on a row where it fails."""
        if node["class"] == "CONJUNCTION" or node["type"] == "OPERATOR_NOT":
            for each in children(node):
                is_boolean = self._kind(each) == "boolean"
                self._guard(each)
                if not is_boolean:  # DuckDB's own cast would lie outside TRY
                    self._wrap(each, "TRY_CAST(x AS BOOLEAN)")
        elif node["class"] != "COLUMN_REF":
            for each in syntax.walk(node):  # TRY would go through a failing batch row by row
                if each["class"] == "CAST":
                    each["try_cast"] = True
            self._wrap(node, "TRY(x)")

    def _wrap(self, node: Node, form: str) -> None:
        """Replaces the node by this SQL, in which `x` stands for it."""
        outer = self._expression(form)
        for each in _references(outer):
            each.clear()
            each.update(node)
        node.clear()
        node.update(outer)

    def _sql(self, node: Node) -> str:
        tree = orjson.dumps(self._selecting(node)).decode()
        ((query,),) = self._database.execute("SELECT json_deserialize_sql(?)", [tree]).fetchall()
        return str(query).removeprefix("SELECT ")

    def _check_is_test(self, node: Node) -> None:
        if (kind := self._type_of(node)) != "BOOLEAN":
            raise ValueError(f"it gives {kind}, and not true or false")

    def _type_of(self, node: Node) -> str:
        """Runs it on a row of nulls, which shows up wrong types and unreadable constants."""
        sql, reads = self._sql(node), map(self._name, _references(node))
        row = {name: pa.nulls(1, TYPES[self._inputs[name].kind]) for name in ("amount", *reads)}
        self._database.register("sample", pa.table(row))
        try:
            result = self._database.execute(f"SELECT {sql} FROM sample")
            kind = str(result.description[0][1])
            result.fetchall()
        except duckdb.Error as error:
            raise ValueError(_first_line(str(error).partition("Error: ")[2])) from None
        return kind


def _query(conditions: Sequence[Condition]) -> str:
    tests = (f"coalesce({each.sql}, false) AS m{n}" for n, each in enumerate(conditions))
    return f"SELECT {', '.join(tests)} FROM batch"


def _references(node: Node) -> list[Node]:
    return [each for each in syntax.walk(node) if each["class"] == "COLUMN_REF"]


def _results(node: Node) -> list[Node]:
    """If it gives one of the expressions within it, those."""
    if node["class"] == "CASE":
        return [*(each["then_expr"] for each in node["case_checks"]), node["else_expr"]]
    is_choice = node["class"] == "FUNCTION" and not syntax.FUNCTIONS[node["function_name"].lower()]
    return children(node) if is_choice or node["type"] == "OPERATOR_COALESCE" else []


def _first_line(message: str) -> str:
    return message.partition("\n")[0].rstrip(".")
