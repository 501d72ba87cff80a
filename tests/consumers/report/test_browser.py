"""The list's script, in a real browser."""

import html
import json
import os
import re
import subprocess

from tests.consumers.report.samples import alert, of_topics
from tests.deploy.files import tool

HOSTILE = "</noscript><img src=x> O'Brien & Sons"

# It follows the page's own script, and writes what it saw into the title.
USER = """<script>addEventListener("load", async () => {
  const $ = (selector) => document.querySelector(selector), seen = {};
  const every = (selector) => [...document.querySelectorAll(selector)];
  const ids = () => every(".cases > tbody th small").map((each) => each.textContent);
  const type = (id, value) => { $(id).value = value; $(id).dispatchEvent(new Event("input")); };
  seen.first = ids();
  $("#all").click();
  seen.all = ids().length;
  const rarity = every(".cases button")[5];
  seen.rarest = (rarity.click(), ids()[0]);
  seen.commonest = (rarity.click(), ids()[0]);
  seen.fraud = (type("#verdict", "Fraud"), ids());
  type("#verdict", "");
  seen.found = (type("#search", "<img o'BRIEN &"), ids());
  $(".cases summary").click();
  await new Promise((done) => $(".cases details").addEventListener("toggle", done));
  seen.receiver = $(".cases .payments td:nth-child(4)").textContent;
  seen.images = document.images.length;
  document.title = JSON.stringify(seen);
});</script>"""


def opened(page, folder):
    (path := folder / "report.html").write_text(page, "utf-8")
    flags = "--headless --disable-gpu --no-first-run --disable-background-networking --dump-dom"
    flags += " --disable-component-update --disable-sync --virtual-time-budget=2000"
    flags += " --no-sandbox" * (os.geteuid() == 0)
    command = [
        tool("chromium"),
        *flags.split(),
        f"--user-data-dir={folder / 'profile'}",
        path.as_uri(),
    ]
    return subprocess.run(command, capture_output=True, check=True, encoding="utf-8").stdout


def test_the_list_pages_sorts_filters_searches_evidence_and_opens_a_case(tmp_path):
    alerts = [alert(["AB"], case=f"c{n}", amount=1.0 + n, one_in=500 - 11 * n) for n in range(40)]
    alerts[3]["transaction"]["dst"] = HOSTILE
    page = of_topics(*alerts, verdicts=[(alerts[7], True)]).html()
    assert "Showing 15 of 40" in opened(page, tmp_path)  # so the policy admits the script

    without_policy = re.sub("<meta http-equiv.*", "", page) + USER
    title = re.search("<title>(.*?)</title>", opened(without_policy, tmp_path))[1]
    assert json.loads(html.unescape(title)) == {
        "first": [f"c{n}" for n in range(39, 24, -1)],
        "all": 40,
        "rarest": "c0",
        "commonest": "c39",
        "fraud": ["c7"],
        "found": ["c3"],
        "receiver": HOSTILE,
        "images": 0,
    }
