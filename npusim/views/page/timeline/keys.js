// The keyboard. The list that the page shows is in body.html.
import { byId } from "../shared/dom.js";
import { itemNear } from "./bars.js";
import { firstWhere } from "./sorted.js";

const BUTTONS = {
  "+": "zoom-in",
  "=": "zoom-in",
  "-": "zoom-out",
  0: "fit",
  f: "fold",
  ",": "earlier",
  ".": "later",
  l: "large",
  t: "dark",
  "?": "keys",
};
const STEPS = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 };

export function setUpKeys(stage, state, { choose, clear, nextFinding }) {
  const pan = (direction) => {
    stage.view.pan((direction * stage.pen.width) / 5);
    stage.redraw();
  };
  const actions = {
    "/": () => byId("search").select(),
    a: () => pan(-1),
    d: () => pan(1),
    n: nextFinding,
  };
  document.addEventListener("keydown", (event) => {
    const { key, target } = event;
    if (event.ctrlKey || event.metaKey || event.altKey || byId("help").open) return;
    if (key === "Escape") {
      clear();
      stage.element.focus();
    } else if (target === byId("search")) return;
    else if (key in BUTTONS) byId(BUTTONS[key]).click();
    else if (key in actions) actions[key]();
    else if (key in STEPS && !target.closest("input, footer")) {
      const vertical = key === "ArrowUp" || key === "ArrowDown";
      const next = neighbour(stage, state.chosen, STEPS[key], vertical);
      if (next) choose(next);
    } else return;
    event.preventDefault();
  });
}

function neighbour({ rows, view }, item, step, vertical) {
  if (!item) return rows[0] && itemNear(rows[0], view, view.left, Infinity);
  if (!vertical) {
    const { items } = item.row;
    return items[firstWhere(items, (each) => each.index >= item.index) + step];
  }
  const row = rows[rows.indexOf(item.row) + step];
  return row && itemNear(row, view, view.x((item.left + item.right) / 2), Infinity);
}
