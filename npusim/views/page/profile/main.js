// Puts the profile's page together.
import { setUpAppearance } from "../shared/appearance.js";
import { byId, el, fill, pageData, prose } from "../shared/dom.js";
import { drawGraphs } from "./graph.js";
import { drawRoofline } from "./roofline.js";
import { drawTable } from "./table.js";

const profile = pageData();

function add(id, ...children) {
  byId(id).append(...children.flat());
}

function aside(text) {
  return el("p", { class: "muted" }, text);
}

function advice({ line, what, lines, good }) {
  return el(
    "div",
    { class: good ? "advice good" : "advice" },
    el("p", {}, el("code", { class: "muted" }, line), " ", el("code", {}, el("b", {}, what))),
    lines.map((text) => el("p", {}, prose(text))),
  );
}

function iterationBars(bars) {
  const slowest = bars.reduce((one, other) => (other.time > one.time ? other : one));
  const drawn = bars.map(({ time, warmup, about }) => {
    const style = `height: ${(100 * time) / (slowest.time || 1)}%`;
    return el("span", { class: warmup ? "warmup" : "", title: about, style });
  });
  const caption = `The slowest is ${slowest.about}.`;
  return [el("div", { class: "bars", role: "img", "aria-label": caption }, drawn), aside(caption)];
}

setUpAppearance();
fill(byId("summary"), profile.scope);
fill(
  byId("totals"),
  profile.totals.map(([name, text]) =>
    el("div", {}, el("dt", {}, name), el("dd", {}, prose(text))),
  ),
);
add("operators", drawTable(profile.operators));
add(
  "roofline",
  profile.points.length
    ? drawRoofline(profile.points, profile.bandwidth)
    : aside("Only operators declare their arithmetic, and none that ran does any."),
);
add("path", el("p", {}, profile.pathSummary), drawTable(profile.path));
add("streams", drawTable(profile.streams));
add("needless", profile.needless.length ? profile.needless.map(advice) : aside(profile.noNeedless));
if (profile.iterations) add("iterations", iterationBars(profile.iterations));
else byId("iterations").remove();
if (profile.fusions) {
  const { summary, notes } = profile.fusions;
  add("fusions", el("p", {}, summary), el("div", { class: "notes" }, notes.map(advice)));
  add("graphs", drawGraphs(profile.fusions));
} else byId("fusions").remove();
