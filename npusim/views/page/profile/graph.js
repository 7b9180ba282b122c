// The dataflow graph as it ran, beside what fusion would make of it.
import { counted, el, svgEl } from "../shared/dom.js";
import { arrange, BOX } from "./layers.js";

const LONGEST_NAME = 28;

function shownName({ name }) {
  return name.length > LONGEST_NAME ? `${name.slice(0, LONGEST_NAME - 2)}..` : name;
}

function edges(spot) {
  const drawn = spot.above.map((from) => {
    const [top, middle] = [from.y + BOX.height, (from.y + BOX.height + spot.y) / 2];
    // Edges into one box arrive side by side.
    const x = spot.x + Math.max(-spot.width / 3, Math.min(spot.width / 3, (from.x - spot.x) / 3));
    return `M${from.x},${top}C${from.x},${middle} ${x},${middle} ${x},${spot.y}`;
  });
  if (!spot.width) drawn.push(`M${spot.x},${spot.y}v${BOX.height}`);
  return drawn.map((d) => svgEl("path", { class: "edge", d }));
}

function drawGraph(boxes, lookOf, pointAt) {
  const widthOf = (box) => 22 + 7.3 * (shownName(box).length + box.time.length);
  const { spots, ofBoxes, width, height } = arrange(boxes, widthOf);
  const drawn = boxes.map((box, index) => {
    const spot = ofBoxes[index];
    const attributes = {
      class: `box ${lookOf(box)}`,
      transform: `translate(${spot.x - spot.width / 2} ${spot.y})`,
      "data-tasks": box.tasks.join(" "),
      pointerenter: () => pointAt(box),
      pointerleave: () => pointAt(null),
    };
    return svgEl(
      "g",
      attributes,
      svgEl("title", {}, `${box.name}: ${box.about}`),
      svgEl("rect", { width: spot.width, height: BOX.height, rx: box.operator ? 6 : 0 }),
      svgEl("text", { x: 7, y: 16 }, shownName(box)),
      svgEl("text", { class: "time", x: spot.width - 7, y: 16, "text-anchor": "end" }, box.time),
    );
  });
  const size = { viewBox: `0 0 ${width} ${height}`, style: `width: ${width / 15}rem` };
  return svgEl(
    "svg",
    { ...size, role: "img", "aria-label": "Dataflow graph" },
    spots.map(edges),
    drawn,
  );
}

export function drawGraphs({ before, after, total }) {
  if (!before.length) return [];
  const becomes = new Map((after ?? before).flatMap((box) => box.tasks.map((task) => [task, box])));
  const lookOf = (box) => {
    const result = becomes.get(box.tasks[0]);
    if (!result) return "dropped";
    return result.tasks.length > 1 ? "fused" : box.operator ? "operator" : "other";
  };
  const pointAt = (box) => {
    const tasks = (becomes.get(box?.tasks[0]) ?? box)?.tasks ?? [];
    for (const each of document.querySelectorAll(".box")) {
      each.classList.toggle("chosen", tasks.includes(Number(each.dataset.tasks.split(" ")[0])));
    }
  };
  const pane = (id, heading, boxes, caption) =>
    el(
      "section",
      { id },
      el("h2", {}, `${heading}: ${counted(boxes.length, "task")}`),
      el("p", { class: "muted" }, caption),
      el("div", { class: "graph", tabindex: 0 }, drawGraph(boxes, lookOf, pointAt)),
    );
  const cut = total > before.length ? ` These are the first of ${total.toLocaleString("en")}.` : "";
  const flow = `Results flow downwards, and times are modelled.${cut}`;
  if (!after) return [pane("before", "The graph", before, flow)];
  const key =
    "Thick boxes are fused, and dashed ones dropped. Point at one to see what it stands for.";
  return [pane("before", "Before", before, flow), pane("after", "After", after, key)];
}
