// How each sort of bar and arrow looks. No two differ by colour alone.

export const LOOKS = {
  call: { label: "call", hue: "grey" },
  task: { label: "task", hue: "blue", round: true },
  callback: { label: "callback", hue: "teal", round: true, sign: "ƒ" },
  waiting: { label: "waiting", hue: "grey", thin: true },
  failed: { label: "failed", hue: "red", solid: true, sign: "✕", notable: true },
  skipped: { label: "skipped", hue: "grey", hollow: true, dash: [4, 3], sign: "»", notable: true },
  aborted: { label: "aborted", hue: "amber", texture: "stripes", sign: "■", notable: true },
  poisoned: { label: "poisoned", hue: "violet", texture: "dots", sign: "◆", notable: true },
  unfinished: { label: "never finished", hue: "amber", sign: "∞", notable: true },
  unstarted: { label: "never started", hue: "amber", hollow: true, dash: [2, 2], notable: true },
};

export const ARROWS = {
  queue: { label: "call to its task", colour: "blue-ink", width: 1.1, dash: [] },
  event: { label: "record to wait", colour: "teal-ink", width: 2, dash: [7, 3] },
  callback: { label: "callback to its thread", colour: "teal-ink", width: 2, dash: [2, 3] },
  report: { label: "fault to its report", colour: "red-ink", width: 2.8, dash: [] },
  skip: { label: "fault to what it stopped", colour: "red-ink", width: 1.6, dash: [9, 3, 2, 3] },
  stuck: { label: "wait to the record it needs", colour: "red-ink", width: 2.4, dash: [5, 3] },
  sync: { label: "what a call waited for", colour: "grey-ink", width: 1, dash: [4, 4] },
};

export const RELATIONS = {
  before: { label: "ordered before", hue: "blue", edge: "top" },
  after: { label: "ordered after", hue: "teal", edge: "bottom" },
  unordered: { label: "unordered", hue: "amber", texture: "lines" },
};
