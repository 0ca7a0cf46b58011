// Record a decision on each card, keep the decisions in the browser, and write them as a table.
"use strict";

const byId = id => document.getElementById(id);
const table = JSON.parse(byId("table").textContent);
const cards = [...document.querySelectorAll(".card")];
const storageKey = `deepclo-audit-${table.key}`;
const rowOf = card => Number(card.dataset.row);
const suggestionOf = card => Number(card.dataset.suggested);

let decisions = new Map(); // From a row to the class chosen for it.
let current = null;

function restore() {
  try {
    const saved = JSON.parse(localStorage.getItem(storageKey));
    decisions = new Map(saved?.decisions);
    byId("rest").checked = saved?.rest === true;
  } catch {
    byId("unsaved").hidden = false;
  }
  cards.forEach(draw);
  tally();
}

function save() {
  try {
    const saved = { decisions: [...decisions], rest: byId("rest").checked };
    localStorage.setItem(storageKey, JSON.stringify(saved));
  } catch {
    byId("unsaved").hidden = false;
  }
  tally();
}

function finalLabels() {
  const labels = [...table.labels];
  // `suggestions` holds no test row, so only a decision of the user's can change one.
  for (const [row, label] of byId("rest").checked ? table.suggestions : []) labels[row] = label;
  for (const [row, label] of decisions) labels[row] = label;
  return labels;
}

function tally() {
  const count = items => items.length.toLocaleString("en");
  const decided = cards.filter(card => decisions.has(rowOf(card)));
  const changed = finalLabels().filter((label, row) => label !== table.labels[row]);
  byId("tally").textContent =
    `${count(decided)} of ${count(cards)} decided · ${count(changed)} changed`;
  byId("undecided").textContent = count(table.suggestions.filter(([row]) => !decisions.has(row)));
}

function stateOf(card) {
  const chosen = decisions.get(rowOf(card));
  if (chosen === undefined) return "open";
  if (chosen === suggestionOf(card)) return "accepted";
  return chosen === table.labels[rowOf(card)] ? "rejected" : "other";
}

function draw(card) {
  const state = (card.dataset.state = stateOf(card));
  card.querySelector(".accept").setAttribute("aria-pressed", state === "accepted");
  card.querySelector(".reject").setAttribute("aria-pressed", state === "rejected");
  if (state === "other") menuOf(card).value = decisions.get(rowOf(card));
  else card.querySelector("select").value = "";
}

// Filled on first use: a thousand classes on a thousand cards would stall the page.
function menuOf(card) {
  const menu = card.querySelector("select");
  if (menu.length === 1) table.names.forEach((name, label) => menu.add(new Option(name, label)));
  return menu;
}

function decide(card, label) {
  if (label === undefined) decisions.delete(rowOf(card));
  else decisions.set(rowOf(card), label);
  draw(card);
  save();
}

function move(step) {
  const place = current ? cards.indexOf(current) + step : 0;
  const card = cards[Math.max(0, Math.min(place, cards.length - 1))];
  card.focus({ preventScroll: true });
  card.scrollIntoView({ block: "nearest" });
}

function download() {
  const quoted = cell => (/[",\r\n]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell);
  const splits = table.splits.flatMap(([name, count]) => Array(count).fill(name));
  const lines = finalLabels().map((label, row) =>
    [table.ids[row], splits[row], quoted(table.files[row] ?? ""), quoted(table.cells[label])].join(),
  );
  const csv = new Blob([["id,split,file,label", ...lines, ""].join("\r\n")], { type: "text/csv" });
  const link = document.createElement("a");
  link.href = URL.createObjectURL(csv);
  link.download = "reviewed-labels.csv";
  link.click();
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || !cards.length) return;
  const key = event.key.toLowerCase();
  const step = { arrowright: 1, j: 1, arrowleft: -1, k: -1 }[key];
  if (event.target.matches("select")) {
    // Letters search the menu. Enter and Escape hand the keys back to the card.
    if (key !== "enter" && key !== "escape") return;
    move(key === "enter" && stateOf(current) !== "open" ? 1 : 0);
  } else if (step) {
    move(step);
  } else if (!["a", "r", "u", "c"].includes(key) || event.repeat) {
    return; // A key held down must not accept one test label after another.
  } else if (!current?.contains(event.target)) {
    move(0); // Show which card the keys act on, before they do.
  } else if (key === "c") {
    menuOf(current).focus();
  } else if (key === "u") {
    if (stateOf(current) === "open") move(-1);
    decide(current, undefined);
  } else {
    decide(current, key === "a" ? suggestionOf(current) : table.labels[rowOf(current)]);
    move(1);
  }
  event.preventDefault();
}

for (const card of cards) {
  const menu = card.querySelector("select");
  const toggle = label => decide(card, decisions.get(rowOf(card)) === label ? undefined : label);
  card.addEventListener("focusin", () => (current = card));
  card.querySelector(".accept").onclick = () => toggle(suggestionOf(card));
  card.querySelector(".reject").onclick = () => toggle(table.labels[rowOf(card)]);
  menu.onfocus = menu.onpointerdown = () => void menuOf(card);
  menu.onchange = () => {
    const shown = menu.value;
    decide(card, shown === "" ? undefined : Number(shown));
    menu.value = shown; // Arrow keys must be able to pass the given and the suggested class.
  };
  menu.onblur = () => draw(card);
}
byId("rest").onchange = save;
byId("download").onclick = download;
addEventListener("keydown", onKey);
addEventListener("storage", restore); // The same page in another tab.
restore();
