// Paints the bars of a row. The work grows with the pixels on the screen, not with the run.
import { LOOKS, RELATIONS } from "./looks.js";
import { firstWhere } from "./sorted.js";

const DETAILED_PIXELS = 6;
const NOTABLE_PIXELS = 7;

/** Calls `visit` for those on the screen, but for only one of those within `grain` pixels. */
function eachVisible(items, view, grain, visit) {
  let index = firstWhere(items, (item) => item.right >= view.from);
  while (index < items.length) {
    const item = items[index];
    // Cut to the screen, as a canvas can't dash an outline that is millions of pixels long.
    const x = Math.max(view.x(item.left), view.left - 8);
    if (x > view.right) return;
    const width = Math.min(view.x(item.right), view.right + 8) - x;
    visit(item, x, width);
    const covered = view.placeAt(x + grain);
    index = width >= grain ? index + 1 : firstWhere(items, (it) => it.right > covered, index + 1);
  }
}

export function paintRow(pen, view, row, top, state) {
  const relationOf = (item) => state.order?.of(item) ?? null;
  const paint = (item, x, width) => {
    pen.bar(item.look, relationOf(item), x, top, width, row.height);
    paintLabel(pen, item, Math.max(x, view.left), top, Math.min(width, x + width - view.left));
  };
  pen.context.globalAlpha = state.searching ? 0.3 : 1;
  // Neighbouring slivers of one colour are painted as one block.
  let block = null;
  const flush = () => {
    if (!block) return;
    const inset = block.thin ? row.height * 0.38 : 0;
    pen.rect(block.colour, block.x, top + inset, block.right - block.x, row.height - 2 * inset);
  };
  eachVisible(row.items, view, 2, (item, x, width) => {
    if (width >= DETAILED_PIXELS) {
      paint(item, x, width);
      return;
    }
    const { hue, thin } = LOOKS[item.look];
    const colour = `${RELATIONS[relationOf(item)]?.hue ?? hue}-ink`;
    const right = x + (width > 2.5 ? width - 1 : 2);
    if (block?.colour === colour && block.thin === thin && x <= block.right + 0.5) {
      block.right = right;
    } else {
      flush();
      block = { colour, thin, x, right };
    }
  });
  flush();
  // However far out the view is, neither trouble nor a match is lost among its neighbours.
  eachVisible(row.notable, view, NOTABLE_PIXELS, (item, x, width) => {
    if (width < DETAILED_PIXELS) paint(item, x, NOTABLE_PIXELS);
  });
  pen.context.globalAlpha = 1;
  eachVisible(row.matches, view, 3, (item, x, width) => {
    if (width >= DETAILED_PIXELS) paint(item, x, width);
    pen.rect("ink", x, top + row.height - 2, Math.max(width, 3), 4);
  });
}

function paintLabel(pen, item, x, top, width) {
  const { context, em } = pen;
  const { height } = item.row;
  const look = LOOKS[item.look];
  if (width < 0.66 * em) return;
  const text = `${look.sign ? `${look.sign} ` : ""}${item.facts.label.replaceAll("`", "")}`;
  const colour = look.solid ? "paper" : look.thin ? "muted" : "ink";
  const middle = top + height / 2;
  pen.setFont(item.facts.sort === "task" && height > 1.6 * em ? 0.95 : 0.8, look.solid);
  if (look.thin) {
    const y = middle - Math.min(0.75 * em, height / 3 + 2);
    pen.text(pen.fitted(text, width - 4), colour, x + width / 2, y, "center");
  } else if (pen.measure(text) > width - 4 && height > width && height > 2.3 * em) {
    pen.setFont(width < 0.95 * em ? 0.68 : 0.8, look.solid);
    context.translate(x + width / 2, middle);
    context.rotate(-Math.PI / 2);
    pen.text(pen.fitted(text, height - 6), colour, 3 - height / 2, 0.5);
    context.rotate(Math.PI / 2);
    context.translate(-x - width / 2, -middle);
  } else {
    if (pen.measure(text) > width - 4) pen.setFont(0.8, look.solid);
    const shown = pen.fitted(text, width - 4) || (look.sign ?? "");
    pen.text(shown, colour, x + width / 2, middle + 0.5, "center");
  }
}

/** The item under `x`, or the nearest within a few pixels. */
export function itemNear(row, view, x, reach = 5) {
  const distance = (item) => Math.max(view.x(item.left) - x, x - view.x(item.right), 0);
  const nearest = (items) => {
    const index = firstWhere(items, (item) => view.x(item.right) >= x);
    const near = items.slice(Math.max(0, index - 1), index + 1);
    return near.sort((a, b) => distance(a) - distance(b))[0];
  };
  const trouble = nearest(row.notable);
  const widened = trouble && x - view.x(trouble.left);
  if (widened >= 0 && widened <= NOTABLE_PIXELS) return trouble;
  const item = nearest(row.items);
  return item && distance(item) <= reach ? item : null;
}
