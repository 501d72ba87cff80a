"""A case as boxes and arrows, ready for SVG. Points are complex: x + yj, with y down."""

import cmath
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from eddywatch.consumers.report.case_graph import CaseEdge, CaseGraph, case_graph
from eddywatch.consumers.report.details import CaseDetails
from eddywatch.consumers.report.layout import COLUMN, Layout, arrange
from eddywatch.consumers.report.shared_entities import shared_entities
from eddywatch.consumers.report.text import cells, shorten

Curve = NDArray[np.complex128]

_CELL, _DIGIT = 6.7, 6.1  # a character's width in the monospaced font, in a name and in a label
_LETTER = 5.5  # likewise in a role
_NAME_CELLS, _ENTITY_CELLS = 15, 24
_ENTITY = "\0"  # before an entity's name in the layout, so that it is no account's
_SHAPES = {"cycle": "ring", "chain": "chain"}
_T = np.linspace(0, 1, 121)


@dataclass(frozen=True)
class Box:
    """A rectangle, given by its centre and its size."""

    centre: complex
    width: float
    height: float

    @property
    def corner(self) -> complex:
        return self.centre - complex(self.width, self.height) / 2

    def covers(self, points: Curve, margin: complex) -> NDArray[np.bool_]:
        away = points - self.centre
        across = abs(away.real) < self.width / 2 + margin.real
        return across & (abs(away.imag) < self.height / 2 + margin.imag)


@dataclass(frozen=True)
class Node:
    """A drawn account, or several merged accounts: a box with text in it."""

    box: Box
    text: str
    accounts: list[str]
    suspect: bool
    role: str | None

    @property
    def tag(self) -> Box | None:
        """Where its role is written, above the box."""
        return Box(self.box.centre - 19j, len(self.role) * _LETTER, 10) if self.role else None


@dataclass(frozen=True)
class Arrow:
    """A drawn edge: its curve, and the box of its label."""

    edge: CaseEdge
    curve: Curve
    label: Box

    @property
    def badge(self) -> Box:
        """The left part of the label, which holds the payment's number."""
        width = _badge_width(self.edge)
        return Box(self.label.centre - (self.label.width - width) / 2, width, self.label.height)

    @property
    def shaft(self) -> str:
        clear = self.curve[abs(self.curve - self.curve[-1]) > 4]
        return _points(np.concatenate([clear[:-1:3], clear[-1:]]))

    @property
    def head(self) -> str:
        tip, before = self.curve[-1], self.curve[-3:][0]
        heading = cmath.rect(1, cmath.phase(tip - before))
        return _points(tip + heading * np.array([0, -9 + 3.8j, -9 - 3.8j]))


@dataclass(frozen=True)
class Entity:
    """A drawn entity, with a line to each account that paid with it."""

    box: Box
    text: str
    name: str
    lines: list[str]


@dataclass(frozen=True)
class Drawing:
    """A drawn case: its nodes, its arrows, any shared entities, and the frame around them all."""

    nodes: list[Node]
    arrows: list[Arrow]
    entities: list[Entity]
    frame: Box


def draw(case: CaseDetails, roles: Mapping[str, str | None]) -> Drawing:
    suspect, last = case.top_alert["accounts"][0], case.top_alert["transaction"]
    shown = case_graph(case.drawn, case.alerted, suspect)
    pairs = list(dict.fromkeys((edge.src, edge.dst) for edge in shown.edges))
    shape = next((_SHAPES[code] for code in case.codes if code in _SHAPES), None)
    drawn = {account for pair in pairs for account in pair}
    users = {name: [e for e in each if e in drawn] for name, each in shared_entities(case).items()}
    links = [(_ENTITY + name, account) for name, each in users.items() for account in each]
    root = links[0][0] if links and not shape else suspect
    layout = arrange([*pairs, *links], (last["src"], last["dst"]), root, shape)
    places = {name: place for name, place in layout.places.items() if name in drawn}
    nodes = {
        name: _node(name, place, shown, suspect, roles.get(name)) for name, place in places.items()
    }
    boxes = {name: node.box for name, node in nodes.items()}
    entities = [_entity(name, layout, each, boxes) for name, each in users.items() if each]
    arrows: list[Arrow] = []
    tags = {name: node.tag for name, node in nodes.items() if node.tag}
    taken = [*boxes.values(), *tags.values(), *(each.box for each in entities)]
    degree = Counter(end for pair in pairs for end in pair)
    for edge in shown.edges:
        curve = _curve(edge, shown.edges, layout, boxes)
        for end in {edge.src, edge.dst} & tags.keys():
            is_hidden = tags[end].covers(curve, 2 + 2j)
            curve = curve[~is_hidden] if is_hidden.mean() < 0.5 else curve  # or no arrow is left
        along = 0.5 + 0.22 * np.sign(degree[edge.src] - degree[edge.dst]) * (not shape)
        taken.append(_label(edge, curve, along, taken))
        arrows.append(Arrow(edge, curve, taken[-1]))
    arrows.sort(key=lambda arrow: arrow.edge.alerted)
    return Drawing(list(nodes.values()), arrows, entities, _frame(taken, arrows))


def _node(name: str, place: complex, shown: CaseGraph, suspect: str, role: str | None) -> Node:
    members = shown.merged.get(name)
    text = f"{len(members)} others" if members else shorten(name, _NAME_CELLS)
    box = Box(place, max(cells(text) * _CELL + 18, 44), 26)
    return Node(
        box,
        text,
        members or [name],
        name == suspect,
        None if members or role == "counterparty" else role,
    )


def _entity(name: str, layout: Layout, users: list[str], boxes: dict[str, Box]) -> Entity:
    text = shorten(name, _ENTITY_CELLS)
    box = Box(layout.places[_ENTITY + name], cells(text) * _CELL + 24, 26)
    curves = (_between(box, boxes[each], 0, boxes) for each in users)
    return Entity(box, text, name, [_points(curve[::3]) for curve in curves])


def _curve(edge: CaseEdge, edges: list[CaseEdge], layout: Layout, boxes: dict[str, Box]) -> Curve:
    src, dst = boxes[edge.src], boxes[edge.dst]
    start = src.centre
    twins = [each for each in edges if {each.src, each.dst} == {edge.src, edge.dst}]
    if edge.src == edge.dst:
        curve = _loop(src, start / abs(start) if edge.src in layout.ring else -1j)
    elif (edge.src, edge.dst) in zip(layout.ring, layout.ring[1:] + layout.ring[:1], strict=True):
        curve = start * np.exp(1j * _T * math.tau / len(layout.ring))
    else:
        lane = twins.index(edge) - (len(twins) - 1) / 2
        curve = _between(src, dst, lane if edge.src == twins[0].src else -lane, boxes)
    return curve[~(src.covers(curve, 1 + 1j) | dst.covers(curve, 3 + 3j))]


def _loop(box: Box, outward: complex) -> Curve:
    reach = 58 + abs(outward.real) * box.width / 2 + abs(outward.imag) * box.height / 2
    a, b, c, d = box.centre + outward * np.array([-8j, reach - 52j, reach + 52j, 8j])
    return _bezier(a, b, c, d)


def _between(src: Box, dst: Box, lane: float, boxes: dict[str, Box]) -> Curve:
    """A curve between two boxes, in its lane or as near to it as avoids the other boxes."""
    start, end = src.centre, dst.centre
    span = end - start
    normal, handle = 1j * span / abs(span), span / 4
    if math.isclose(abs(span.real), COLUMN):  # from the side of one to the side of the next
        way = math.copysign(0.5, span.real)
        start, end = start + way * src.width, end - way * dst.width
        handle = complex((end - start).real * 0.45, span.imag * 0.1)
        spread = 1j * min(max(span.imag / 14, -11), 11)
        start, end = start + spread + 5 * lane * normal, end - spread + 5 * lane * normal
    spacing = 32 + 70 * abs(normal.real)  # labels are wider than they are tall
    others = [box for box in boxes.values() if box not in (src, dst)]
    bows = (normal * (lane * spacing + swerve) for swerve in (0, 50, -50, 110, -110, 170, -170))
    curves = [_bezier(start, start + handle + bow, end - handle + bow, end) for bow in bows]
    return min(curves, key=lambda curve: sum(box.covers(curve, 2j).any() for box in others))


def _bezier(a: complex, b: complex, c: complex, d: complex) -> Curve:
    return (1 - _T) ** 3 * a + 3 * (1 - _T) * _T * ((1 - _T) * b + _T * c) + _T**3 * d


def _label(edge: CaseEdge, curve: Curve, along: float, taken: list[Box]) -> Box:
    """Places a label at the free spot on the curve that is nearest to the share `along` of it."""
    width, height = _badge_width(edge) + len(edge.amount) * _DIGIT + 10 * bool(edge.amount), 16
    clashes = sum(box.covers(curve, complex(width + 16, height + 2) / 2) * 1 for box in taken)
    best = np.argmin(clashes + abs(np.linspace(0, 1, len(curve)) - along))
    return Box(complex(curve[best]), width, height)


def _badge_width(edge: CaseEdge) -> float:
    return max(len(edge.order) * _DIGIT + 7, 16)


def _frame(boxes: list[Box], arrows: list[Arrow]) -> Box:
    corners = [point for box in boxes for point in (box.corner, 2 * box.centre - box.corner)]
    points = np.concatenate([corners, *(arrow.curve for arrow in arrows)])
    x, y = points.real, points.imag
    centre = complex(x.min() + x.max(), y.min() + y.max()) / 2
    return Box(centre, float(np.ptp(x)) + 16, float(np.ptp(y)) + 16)


def _points(curve: Curve) -> str:
    return " ".join(f"{point.real:.1f},{point.imag:.1f}" for point in curve)
