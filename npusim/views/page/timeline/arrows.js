// Paints the arrows that have an end on the screen, unless they would be a smear.
import { ARROWS } from "./looks.js";

const MOST_OF_A_KIND = 120;

/** Returns whether it left some out. Those of the chosen item are always painted. */
export function paintArrows(pen, view, run, offset, state) {
  let crowded = false;
  const to = view.from + view.span;
  const onScreen = (place) => place >= view.from && place <= to;
  for (const kind of Object.keys(ARROWS)) {
    if (state.hiddenArrows.has(kind)) continue;
    const shown = [];
    for (const arrow of run.arrows[kind] ?? []) {
      if (!onScreen(tailPlace(kind, arrow)) && !onScreen(headPlace(kind, arrow))) continue;
      if (shown.push(arrow) > MOST_OF_A_KIND) break;
    }
    const tooMany = shown.length > MOST_OF_A_KIND;
    crowded ||= tooMany;
    const usual = kind === "queue" ? 0.65 : 1;
    pen.context.globalAlpha = state.chosen || state.searching ? 0.25 : usual;
    if (!tooMany) for (const arrow of shown) paintArrow(pen, view, kind, arrow, offset);
    pen.context.globalAlpha = 1;
    if (state.chosen?.lane.run !== run) continue;
    for (const arrow of state.chosenArrows[kind] ?? []) paintArrow(pen, view, kind, arrow, offset);
  }
  return crowded;
}

export function arrowsOf(item) {
  const own = ([kind, all]) => [kind, all.filter((arrow) => arrow.includes(item))];
  return Object.fromEntries(Object.entries(item.lane.run.arrows).map(own));
}

function tailPlace(kind, [tail, head]) {
  if (kind === "queue" || tail.start === tail.end) return (tail.left + tail.right) / 2;
  return kind === "callback" ? Math.min(tail.right, head.left) : tail.right;
}

function headPlace(kind, [, head]) {
  if (head.start === head.end) return (head.left + head.right) / 2;
  return kind === "queue" || kind === "callback" ? head.left : head.right;
}

function paintArrow(pen, view, kind, arrow, offset) {
  const [tail, head] = arrow;
  const down = head.row.top > tail.row.top;
  const edge = ({ row, look }, lower) => {
    if (look === "waiting") return offset + row.top + row.height / 2 + (lower ? 3 : -3);
    return offset + row.top + (lower ? row.height : 0);
  };
  const x = (place) => Math.max(-pen.width, Math.min(view.x(place), 2 * pen.width));
  // A little way in, so that it is plain which of two neighbours is meant.
  const inside = (item, place) => {
    const inset = Math.min(5, (x(item.right) - x(item.left)) / 2);
    return Math.max(x(item.left) + inset, Math.min(x(place), x(item.right) - inset));
  };
  const [x0, x1] = [inside(tail, tailPlace(kind, arrow)), inside(head, headPlace(kind, arrow))];
  pen.arrow(kind, x0, edge(tail, down), x1, edge(head, !down));
}
