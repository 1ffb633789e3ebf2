"use strict";

const body = document.querySelector("tbody");
const rows = [...body.rows];
const headings = [...document.querySelectorAll("th")];
const stateButtons = [...document.querySelectorAll("nav button")];
const search = document.querySelector("nav input");
const collator = new Intl.Collator(undefined, { numeric: true });

/** Blank cells go last either way, and ties keep the order of urgency. */
function sortBy(heading) {
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  const cells = rows.map((row) => row.cells[heading.cellIndex]);
  const compare = "value" in (cells[0]?.dataset ?? {}) ? (a, b) => a - b : collator.compare;
  const keyed = cells.map((cell) => ({ row: cell.parentNode, key: cell.dataset.value ?? cell.textContent.trim() }));
  keyed.sort((a, b) => !a.key - !b.key || sign * compare(a.key, b.key));
  body.replaceChildren();
  body.append(...keyed.map(({ row }) => row));
  for (const other of headings) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
}

function filter() {
  const { state } = stateButtons.find((button) => button.ariaPressed === "true").dataset;
  const wanted = search.value.trim().toLowerCase();
  for (const row of rows) {
    const texts = [...row.querySelectorAll(".case, .flags")].map((cell) => cell.textContent.toLowerCase());
    row.hidden = (state && row.className !== state) || !texts.some((text) => text.includes(wanted));
  }
}

for (const heading of headings) heading.querySelector("button")?.addEventListener("click", () => sortBy(heading));
for (const button of stateButtons) {
  button.addEventListener("click", () => {
    for (const other of stateButtons) other.ariaPressed = String(other === button);
    filter();
  });
}
search.addEventListener("input", filter);
