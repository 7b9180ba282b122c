// How a verdict is shown: by a sign as well as by a colour.
import { el } from "../shared/dom.js";

export const VERDICTS = {
  hang: { sign: "∞", meaning: "the program never ends" },
  crash: { sign: "✕", meaning: "it fails for another reason" },
  wrong: { sign: "≠", meaning: "its result is wrong" },
  silent: { sign: "?", meaning: "the failure goes unnoticed" },
  leak: { sign: "▼", meaning: "it leaves more behind" },
  reported: { sign: "↑", meaning: "the failure reaches the caller" },
  recovered: { sign: "✓", meaning: "it carries on and finishes" },
};

export function badge(verdict, text, tag = "span", attributes = {}) {
  const all = { class: "verdict", "data-verdict": verdict, ...attributes };
  return el(tag, all, `${VERDICTS[verdict].sign} ${text}`);
}
