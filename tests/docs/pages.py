"""The manual, as a Markdown parser sees it."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")), ROOT / "benchmarks/README.md"]
TUTORIAL = ROOT / "docs/tutorial.md"


@dataclass(frozen=True)
class Block:
    page: Path
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{name_of(self.page)}:{self.line}"


def name_of(page):
    return str(page.relative_to(ROOT))


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


BLOCKS = [
    Block(page, token.map[0] + 1, token.info or "text", token.content)
    for page in PAGES
    for token in tokens(page)
    if token.type in ("fence", "code_block")
]


def blocks(language):
    """Those that stand alone. The tutorial's follow on from each other, and have their own test."""
    return [block for block in BLOCKS if block.language == language and block.page != TUTORIAL]


def inline(page):
    return [child for token in tokens(page) for child in token.children or ()]


def code_spans(page):
    return [each.content for each in inline(page) if each.type == "code_inline"]


def links(page):
    found = (each.attrs.get("href") or each.attrs.get("src") for each in inline(page))
    return [link for link in found if link and "://" not in link]


def anchors(page):
    """As GitHub makes them."""
    parsed = tokens(page)
    headings = [parsed[at + 1] for at, each in enumerate(parsed) if each.type == "heading_open"]
    return [re.sub(r"[^\w\- ]", "", each.content.lower()).replace(" ", "-") for each in headings]


def rows(page):
    """The cells of every table's rows, without their backticks."""
    lines = re.findall(r"^\|(.*)\|$", page.read_text("utf-8"), re.MULTILINE)
    return [[cell.strip().replace("`", "") for cell in line.split("|")] for line in lines]
