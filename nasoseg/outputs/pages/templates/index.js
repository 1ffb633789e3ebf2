"use strict";

// The filter and the order live in the address, so they outlast a visit to a viewer, a reload and the Back button.

const body = document.querySelector("tbody");
const rows = [...body.rows];
const headings = [...document.querySelectorAll("th")];
const stateButtons = [...document.querySelectorAll("nav button")];
const search = document.querySelector("nav input");
const noMatch = document.getElementById("no-match");
const collator = new Intl.Collator(undefined, { numeric: true });
const [given, lastSeen] = location.hash.slice(1).split(";");
const settings = new URLSearchParams(given);

/** The case's folder, as in an address, if it has a viewer. */
const folderOf = (row) => row.cells[1].querySelector("a")?.getAttribute("href").match(/^([^/]+)\/viewer\.html/)?.[1];

function keep(name, value) {
  if (value) settings.set(name, value);
  else settings.delete(name);
  history.replaceState(null, "", `#${settings}`);
}

/** Blank cells go last either way, and ties keep the order of urgency. */
function sort() {
  const heading = headings[Math.abs(settings.get("sort"))];
  const sign = Math.sign(settings.get("sort"));
  if (!heading || !sign) return;
  const cells = rows.map((row) => row.cells[heading.cellIndex]);
  const compare = "value" in (cells[0]?.dataset ?? {}) ? (a, b) => a - b : collator.compare;
  const textOf = (cell) => (cell.className === "case" ? cell.firstChild : cell).textContent.trim();
  const keyed = cells.map((cell) => ({ row: cell.parentNode, key: cell.dataset.value ?? textOf(cell) }));
  keyed.sort((a, b) => !a.key - !b.key || sign * compare(a.key, b.key));
  body.replaceChildren();
  body.append(...keyed.map(({ row }) => row));
  for (const other of headings) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
}

function filter() {
  const pressed = stateButtons.find((button) => button.dataset.state === settings.get("status")) ?? stateButtons[0];
  for (const button of stateButtons) button.ariaPressed = String(button === pressed);
  const { state } = pressed.dataset;
  const wanted = search.value.trim().toLowerCase();
  const holds = (row) =>
    row.dataset.study === wanted ||
    [...row.querySelectorAll(".case, .badge, .flags")].some((cell) => cell.textContent.toLowerCase().includes(wanted));
  for (const row of rows) row.hidden = Boolean((state && row.className !== state) || (wanted && !holds(row)));
  noMatch.hidden = !wanted || rows.some((row) => !row.hidden);
  const among = state ? ` among those with the status ${pressed.lastChild.textContent.trim()}` : "";
  noMatch.textContent = `No case matches “${search.value.trim()}”${among}.`;
}

/** A viewer gets the cases as they are shown now, for its Next and Previous. */
function handOver({ target }) {
  const row = target.closest("tr");
  if (!row || !folderOf(row)) return;
  const order = [...body.rows].filter((one) => !one.hidden).map(folderOf).filter(Boolean);
  for (const link of row.querySelectorAll("a")) link.href = `${folderOf(row)}/viewer.html#${settings};${order.join("/")}`;
}

for (const heading of headings) {
  heading.querySelector("button")?.addEventListener("click", () => {
    keep("sort", heading.ariaSort === "ascending" ? -heading.cellIndex : heading.cellIndex);
    sort();
  });
}
for (const button of stateButtons) {
  button.addEventListener("click", () => {
    keep("status", button.dataset.state);
    filter();
  });
}
search.addEventListener("input", () => {
  keep("find", search.value);
  filter();
});
for (const type of ["pointerdown", "contextmenu", "click"]) body.addEventListener(type, handOver);
body.addEventListener("click", ({ target }) => {
  if (!target.closest("a") && getSelection().isCollapsed) target.closest("tr")?.querySelector(".case a")?.click();
});

search.value = settings.get("find") ?? "";
sort();
if (given) filter();
const seen = lastSeen && rows.find((row) => folderOf(row) === lastSeen);
if (seen) {
  seen.scrollIntoView({ block: "center" });
  seen.querySelector(".case a").focus({ preventScroll: true });
}
