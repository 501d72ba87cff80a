"use strict";
// Searches, sorts and pages the list of cases. The page is whole without it.
document.documentElement.classList.add("has-script", "loading");

document.addEventListener("DOMContentLoaded", () => {
  const table = document.querySelector("table.cases");
  if (!table) return;
  const FIRST_ROWS = 15, MORE_ROWS = 100;
  const TYPOLOGY = 1, VERDICT = 6; // columns
  const ESCAPED = { "&amp;": "&", "&lt;": "<", "&gt;": ">", "&#34;": '"', "&#39;": "'" };
  const [search, typology, verdict, shown, more, all] =
    ["search", "typology", "verdict", "shown", "more", "all"].map((id) => document.getElementById(id));
  const byMoney = [...table.tBodies].map((element) => ({ element, keys: [], text: null }));
  let sorted = byMoney, limit = FIRST_ROWS;

  function keyOf(row, column) {
    if (row.keys[column] === undefined) {
      const cell = row.element.rows[0].cells[column], { number, key } = cell.dataset;
      row.keys[column] = number ? Number(number) : key ?? cell.textContent;
    }
    return row.keys[column];
  }

  // All of a case's words. Until it is opened, its details are still markup.
  function textOf(row) {
    return (row.text ??= row.element.innerHTML
      .replace(/<svg.*?<\/svg>|<\/?(?:bdi|span)[^>]*>/gs, "")
      .replace(/<[^>]*>/g, " ")
      .replace(/&[#\w]+;/g, (escaped) => ESCAPED[escaped] ?? " ")
      .toLowerCase());
  }

  function show() {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const found = sorted.filter((row) =>
      (!typology.value || keyOf(row, TYPOLOGY) === typology.value) &&
      (!verdict.value || keyOf(row, VERDICT) === verdict.value) &&
      words.every((word) => textOf(row).includes(word)));
    const visible = found.slice(0, limit);
    while (table.lastChild !== table.tHead) table.lastChild.remove();
    for (const row of visible) table.append(row.element);
    const count = (rows) => rows.length.toLocaleString("en");
    const matching = found.length < byMoney.length ? ` that match, among ${count(byMoney)}` : "";
    shown.textContent = found.length ? `Showing ${count(visible)} of ${count(found)}${matching}` : "No case matches";
    more.hidden = all.hidden = found.length <= limit;
    return visible;
  }

  function sortBy(header, firstOrder) {
    const order = { ascending: "descending", descending: "ascending" }[header.getAttribute("aria-sort")] ?? firstOrder;
    for (const each of table.tHead.rows[0].cells) each.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", order);
    const sign = order === "ascending" ? 1 : -1, column = header.cellIndex;
    const compare = (a, b) => sign * ((a > b) - (a < b));
    sorted = [...byMoney].sort((a, b) => compare(keyOf(a, column), keyOf(b, column)));
    show();
  }

  function showUpTo(rows) {
    const firstNew = limit;
    limit = rows;
    show()[firstNew].element.querySelector("summary")?.focus({ preventScroll: true });
  }

  for (const control of [search, typology, verdict]) {
    control.addEventListener("input", () => { limit = FIRST_ROWS; show(); });
  }
  for (const button of table.tHead.querySelectorAll("button")) {
    button.disabled = false;
    button.addEventListener("click", () => sortBy(button.parentElement, button.dataset.order));
  }
  more.addEventListener("click", () => showUpTo(limit + MORE_ROWS));
  all.addEventListener("click", () => showUpTo(Infinity));
  table.addEventListener("toggle", ({ target }) => {
    const unparsed = target.querySelector(":scope > noscript");
    // This is the page's own markup, in which the templates have escaped all users' text.
    if (unparsed) unparsed.outerHTML = unparsed.textContent;
  }, true);

  show();
  document.documentElement.classList.remove("loading");
});
