// Gives headings, lanes and rows their heights. Few lanes grow to fill the screen; many scroll.

// In units, which are between these many ems.
const SMALLEST_UNIT = 0.5;
const LARGEST_UNIT = 2.5;
const LANE_PADDING = 0.45;
// A row of calls is tall, so that their names fit when written upwards.
const CALLS_ROW = 3.6;
const PLAIN_ROW = 1.25;

function rowUnits(row) {
  return row.lane.kind === "thread" && row.items.length > 3 ? CALLS_ROW : PLAIN_ROW;
}

/** A wait is long enough for level text, so it need not fill a tall row. */
export function barBox({ row, facts }, em) {
  const height = facts.marks.includes("waiting") ? Math.min(row.height, 2.2 * em) : row.height;
  return { top: row.top + Math.round((row.height - height) / 2), height: Math.round(height) };
}

export function layOut(runs, room, em) {
  let unit = LARGEST_UNIT;
  let layout = stack(runs, unit * em, em);
  while (layout.height > room && unit > SMALLEST_UNIT) {
    unit -= 0.05;
    layout = stack(runs, unit * em, em);
  }
  return layout;
}

function stack(runs, unit, em) {
  const headings = [];
  let y = 0;
  for (const run of runs) {
    run.top = y;
    run.lanes.forEach((lane, index) => {
      if (lane.group !== run.lanes[index - 1]?.group) {
        const height = Math.round(1.35 * em);
        headings.push({ run, text: lane.group, first: index === 0, top: y, height });
        y += height;
      }
      lane.top = y;
      y += Math.round(LANE_PADDING * unit);
      for (const row of lane.rows) {
        const tall = rowUnits(row) * unit;
        row.top = y;
        row.height = Math.round(Math.max(1.15 * em, tall < 2.4 * em ? PLAIN_ROW * unit : tall));
        y += row.height + 2;
      }
      y += Math.round(LANE_PADDING * unit) - 2;
      lane.bottom = y;
    });
    run.bottom = y;
  }
  return { headings, height: y };
}
