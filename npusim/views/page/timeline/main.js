// Puts the timeline's page together, and holds what the reader has chosen.
import { setUpAppearance } from "../shared/appearance.js";
import { byId, counted, el, fill, pageData } from "../shared/dom.js";
import { arrowsOf } from "./arrows.js";
import { itemDetails } from "./details.js";
import { setUpFindings } from "./findings.js";
import { setUpKeys } from "./keys.js";
import { drawLegend } from "./legend.js";
import { orderAround } from "./order.js";
import { setUpPointer } from "./pointer.js";
import { unpackRun } from "./run.js";
import { Scrubber } from "./scrubber.js";
import { clearSearch, setUpSearch } from "./search.js";
import { Stage } from "./stage.js";
import { lengthText } from "./time.js";

const HINT = "Click a bar to see its source line, and what is ordered before and after it.";

function start({ runs: packed, difference }) {
  const headings = packed.length > 1 ? ["passing run", "failing run"] : [""];
  const runs = packed.map((data, index) => unpackRun(data, headings[index]));
  const state = {
    chosen: null,
    chosenArrows: {},
    order: null,
    rings: [],
    time: null,
    searching: false,
    hiddenArrows: new Set(),
  };
  const stage = new Stage(runs, state);
  const scrubber = new Scrubber(stage, state);
  const findings = setUpFindings(runs, difference, highlight, choose);
  const isOpen = (button) => button.getAttribute("aria-pressed") === "true";

  function highlight(rings, words) {
    Object.assign(state, { rings, chosen: null, order: null });
    for (const button of findings) button.setAttribute("aria-pressed", false);
    fill(byId("details"), words);
    stage.reveal(rings.map((ring) => ring.item));
    stage.redraw();
  }

  function choose(item, reveal = true) {
    highlight([], el("p", { class: "muted" }, HINT));
    if (!item) return;
    Object.assign(state, { chosen: item, order: orderAround(item), chosenArrows: arrowsOf(item) });
    fill(byId("details"), itemDetails(item, state.order, choose));
    if (reveal) stage.reveal([item]);
  }

  function clear() {
    clearSearch();
    scrubber.rest();
    choose(null);
  }

  function nextFinding() {
    findings[(findings.findIndex(isOpen) + 1) % findings.length]?.click();
  }

  setUpAppearance(() => {
    drawLegend(runs, state.hiddenArrows, () => stage.redraw());
    if (state.chosen) choose(state.chosen, false);
    stage.resize();
  });
  setUpToolbar(stage, state);
  setUpSearch(stage, state, choose);
  setUpPointer(stage, scrubber, choose);
  setUpKeys(stage, state, { choose, clear, nextFinding });
  fill(byId("summary"), runSummary(runs.at(-1)));
  choose(null);
  stage.resize();
  nextFinding();
  stage.view.fit();
}

function setUpToolbar(stage, state) {
  const { view } = stage;
  const zoom = (factor) => {
    const item = state.chosen ?? state.rings[0]?.item;
    const x = item && view.x((item.left + item.right) / 2);
    view.zoom(factor, x >= view.left && x <= view.right ? x : undefined);
  };
  const actions = {
    "zoom-in": () => zoom(2),
    "zoom-out": () => zoom(0.5),
    fit: () => view.fit(),
    keys: () => byId("help").showModal(),
    fold: () => {
      const folded = byId("fold").getAttribute("aria-pressed") !== "true";
      byId("fold").setAttribute("aria-pressed", folded);
      stage.setFolded(folded);
    },
  };
  for (const [id, action] of Object.entries(actions)) {
    byId(id).addEventListener("click", () => {
      action();
      stage.redraw();
    });
  }
}

function runSummary(run) {
  const isTask = ({ facts }) => facts.sort === "task" && facts.kind !== "graph_wait";
  const tasks = counted(run.items.filter(isTask).length, "task");
  const faults = run.strikes.length ? `, ${counted(run.strikes.length, "fault")}` : "";
  const ending = run.ending === "finished" ? (run.ok ? "ok" : "failed") : run.ending;
  return `${ending}: ${tasks}${faults}, ${lengthText(run.end)} modelled`;
}

start(pageData());
