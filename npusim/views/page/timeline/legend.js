// The key to the looks and arrows that the run has. A click on an arrow's entry hides its kind.
import { byId, el, fill } from "../shared/dom.js";
import { ARROWS, LOOKS } from "./looks.js";
import { Pen } from "./pen.js";

function smallPen() {
  const pen = new Pen(el("canvas", { "aria-hidden": true }));
  const em = Number.parseFloat(getComputedStyle(document.documentElement).fontSize);
  pen.prepare(Math.round(1.9 * em), Math.round(1.1 * em));
  return pen;
}

export function swatch(look, relation = null) {
  const pen = smallPen();
  const { sign = "", solid } = LOOKS[look];
  pen.bar(look, relation, 0, 0, pen.width, pen.height);
  pen.setFont(0.8);
  pen.text(sign, solid ? "paper" : "ink", pen.width / 2, pen.height / 2 + 0.5, "center");
  return pen.canvas;
}

export function drawLegend(runs, hiddenArrows, changed) {
  const present = new Set();
  for (const run of runs) for (const item of run.items) present.add(item.look);
  const looks = Object.entries(LOOKS)
    .filter(([name]) => present.has(name))
    .map(([name, { label }]) => el("span", { class: "key" }, swatch(name), label));
  const arrows = Object.entries(ARROWS)
    .filter(([kind]) => runs.some((run) => run.placedArrows[kind]?.arrows.length))
    .map(([kind, { label }]) => {
      const pen = smallPen();
      pen.arrow(kind, 0, pen.height / 2, pen.width, pen.height / 2);
      const click = (event) => {
        if (!hiddenArrows.delete(kind)) hiddenArrows.add(kind);
        event.currentTarget.setAttribute("aria-pressed", !hiddenArrows.has(kind));
        changed();
      };
      const attributes = { class: "key", "aria-pressed": !hiddenArrows.has(kind), click };
      return el("button", attributes, pen.canvas, label);
    });
  fill(byId("legend"), looks, arrows);
}
