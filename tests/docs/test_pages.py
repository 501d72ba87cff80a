"""Links lead somewhere, and the manual's lists are those of the code."""

import pkgutil
import re
from dataclasses import fields

import pytest

from eddywatch.consumers.engine.result import Result
from eddywatch.consumers.settings import Settings
from tests.docs.pages import PAGES, ROOT, anchors, code_spans, links, name_of, rows

each_page = pytest.mark.parametrize("page", PAGES, ids=name_of)


@each_page
def test_links_and_anchors_resolve(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = (page.parent / path).resolve() if path else page
        assert target.exists(), link
        assert not anchor or anchors(target).count(anchor) == 1, link


@each_page
def test_modules_and_files_that_are_named_exist(page):
    for span in code_spans(page):
        if named := re.fullmatch(r"(eddywatch\.(stream|models|consumers)[\w.]*)(\(\))?", span):
            assert pkgutil.resolve_name(named[1])
        elif re.fullmatch(r"(stream|models|consumers|tests|benchmarks|deploy)/[\w./*-]*", span):
            assert any(ROOT.glob(span)), span


def test_the_readme_leads_to_every_page():
    readme = ROOT / "README.md"
    assert {ROOT / link.partition("#")[0] for link in links(readme)} >= set(PAGES) - {readme}


def test_every_benchmark_is_listed():
    commands = {p.stem for p in ROOT.glob("benchmarks/*.py") if '"__main__"' in p.read_text()}
    page = (ROOT / "benchmarks/README.md").read_text("utf-8")
    assert set(re.findall(r"python -m benchmarks\.(\w+)", page)) == commands


def test_every_field_of_a_result_is_explained():
    explained = {name for row in rows(ROOT / "docs/python.md") for name in row[0].split(", ")}
    assert {each.name for each in fields(Result)} <= explained


def test_every_setting_is_listed_once_with_its_default():
    def shown(key, default):
        if default in (None, ""):
            return key
        return f"{key}={str(default).lower() if isinstance(default, bool) else default}"

    table = [row for row in rows(ROOT / "docs/settings.md") if row[0].startswith("[")]
    listed = [each for _, *cells in table for cell in cells for each in cell.split(", ") if each]
    expected = [shown(key, field.default) for key, field in Settings.model_fields.items()]
    assert sorted(listed) == sorted(expected)
