// Light or dark, and large text for a projector.
import { byId } from "./dom.js";

export function setUpAppearance(changed = () => {}) {
  const settings = document.documentElement.dataset;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const setDark = (dark) => {
    settings.theme = dark ? "dark" : "light";
    byId("dark").setAttribute("aria-pressed", dark);
    changed();
  };
  system.addEventListener("change", () => setDark(system.matches));
  byId("dark").addEventListener("click", () => setDark(settings.theme !== "dark"));
  byId("large").addEventListener("click", () => {
    settings.large = settings.large !== "true";
    byId("large").setAttribute("aria-pressed", settings.large);
    changed();
  });
  byId("title").textContent = document.title;
  setDark(system.matches);
}
