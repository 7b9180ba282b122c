// The table: a row for each source line, a column for each kind of fault.
import { counted, el, fill } from "../shared/dom.js";
import { badge } from "./verdicts.js";

const CONTEXT_LINES = 2;

/** `runs` come worst first, so a cell's first run gives its verdict. */
export function drawGrid(table, files, runs, whole, open) {
  const kinds = [...new Set(runs.map((run) => run.kind))].sort();
  const sections = files.flatMap((file, index) => {
    const lines = new Map();
    for (const run of runs.filter((each) => each.file === index)) {
      if (!lines.has(run.line)) lines.set(run.line, []);
      lines.get(run.line).push(run);
    }
    const head = el(
      "tr",
      {},
      el("th", { colspan: 2, scope: "col" }, file.name),
      kinds.map((kind) => el("th", { scope: "col" }, kind)),
    );
    const rows = [];
    let above = 0;
    for (const number of shownLines(file, lines, whole)) {
      if (above && number > above + 1) rows.push(gapRow(number - above - 1, kinds));
      rows.push(sourceRow(number, file.lines[number - 1], lines.get(number) ?? [], kinds, open));
      above = number;
    }
    return el("tbody", {}, head, rows);
  });
  fill(table, sections);
}

function shownLines(file, struck, whole) {
  const numbers = new Set(struck.keys());
  for (let number = 1; number <= file.lines.length; number++) {
    for (let step = -CONTEXT_LINES; step <= CONTEXT_LINES; step++) {
      if (whole || struck.has(number + step)) numbers.add(number);
    }
  }
  return [...numbers].sort((a, b) => a - b);
}

function gapRow(count, kinds) {
  const text = el("td", { class: "source", colspan: kinds.length + 1 }, counted(count, "line"));
  return el("tr", { class: "gap" }, el("td", { class: "number" }, "⋮"), text);
}

function sourceRow(number, source, runs, kinds, open) {
  const cells = kinds.map((kind) => {
    const own = runs.filter((run) => run.kind === kind);
    return el("td", { class: "cell" }, own.length && cellButton(own, open));
  });
  return el(
    "tr",
    { class: runs.length ? (runs[0].ok ? "struck" : "struck bad") : "" },
    el("td", { class: "number" }, `${number}`),
    el("td", { class: "source", title: source?.trim() ?? "" }, source),
    cells,
  );
}

function cellButton(runs, open) {
  const { verdict, line, kind, ok, errors } = runs[0];
  const count = runs.filter((run) => run.verdict === verdict).length;
  const share = count < runs.length ? `${count}/${runs.length}` : `${count}`;
  const words = [verdict, ...errors].join(" + ");
  return badge(verdict, ok ? share : `${words} ${share}`, "button", {
    "data-ok": ok,
    "aria-label": `line ${line}, ${kind}: ${words} in ${count} of ${counted(runs.length, "run")}`,
    "aria-pressed": false,
    click: (event) => open(runs, event.currentTarget),
  });
}

/** The arrow keys go to the nearest cell that has runs. */
export function moveInGrid(event) {
  const buttons = [...event.currentTarget.querySelectorAll("button")];
  const column = (button) => button.parentElement.cellIndex;
  const step = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 }[event.key];
  if (!step || !buttons.includes(event.target)) return;
  const vertical = event.key === "ArrowUp" || event.key === "ArrowDown";
  const line = buttons.filter((button) => !vertical || column(button) === column(event.target));
  const next = line[line.indexOf(event.target) + step];
  event.preventDefault();
  next?.focus();
  next?.click();
}
