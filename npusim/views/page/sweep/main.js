// Puts the sweep's page together.
import { setUpAppearance } from "../shared/appearance.js";
import { byId, counted, el, fill, pageData, prose } from "../shared/dom.js";
import { drawGrid, moveInGrid } from "./grid.js";
import { badge, VERDICTS } from "./verdicts.js";

const sweep = pageData();
const rank = (run) => sweep.worstFirst.indexOf(run.verdict);
sweep.runs.sort((a, b) => a.ok - b.ok || rank(a) - rank(b));

function openCell(runs, button) {
  byId("grid").querySelector('[aria-pressed="true"]')?.setAttribute("aria-pressed", false);
  button.setAttribute("aria-pressed", true);
  const { file, line, kind } = runs[0];
  fill(
    byId("runs"),
    el("h2", {}, `${kind} at ${sweep.files[file].name}:${line}, ${counted(runs.length, "run")}`),
    runs.map((run) =>
      el(
        "div",
        { class: "run" },
        el(
          "p",
          {},
          badge(run.verdict, run.verdict),
          " ",
          prose(run.why),
          run.errors.length && el("strong", {}, `; it also has an error: ${run.errors.join(", ")}`),
          " ",
          el("code", { class: "muted" }, run.fault),
        ),
        el("code", { class: "replay" }, run.replay),
      ),
    ),
  );
}

function showSource(whole) {
  byId("whole").setAttribute("aria-pressed", whole);
  drawGrid(byId("grid"), sweep.files, sweep.runs, whole, openCell);
  const [first] = sweep.runs;
  const worst = byId("grid").querySelector(
    `[data-verdict="${first?.verdict}"][data-ok="${first?.ok}"]`,
  );
  worst?.click();
  worst?.scrollIntoView({ block: "nearest", inline: "nearest" });
}

setUpAppearance();
const mishandled = sweep.runs.filter((run) => !run.ok).length;
fill(byId("ending"), sweep.ending).className = sweep.ending;
fill(
  byId("summary"),
  `${counted(sweep.runs.length, "run")} met a fault; ${mishandled} went badly`,
  sweep.leftOut && `; sampled: ${counted(sweep.leftOut, "fault")} not tried`,
);
fill(
  byId("findings"),
  sweep.findings.map(({ severity, heading, details }) =>
    el("details", { class: severity }, el("summary", {}, prose(heading)), el("pre", {}, details)),
  ),
).hidden = !sweep.findings.length;
fill(byId("runs"), "No run met a fault, so there are no verdicts.");
fill(
  byId("legend"),
  sweep.worstFirst.map((verdict) => {
    const count = sweep.runs.filter((run) => run.verdict === verdict).length;
    const text = ` ${VERDICTS[verdict].meaning}`;
    return count && el("span", {}, badge(verdict, `${count} ${verdict}`), text);
  }),
);
byId("grid").addEventListener("keydown", moveInGrid);
byId("whole").addEventListener("click", (event) => {
  showSource(event.currentTarget.getAttribute("aria-pressed") !== "true");
});
showSource(false);
