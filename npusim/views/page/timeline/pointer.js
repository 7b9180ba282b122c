// Mouse, wheel and touch on the picture.
import { byId, el, fill, prose } from "../shared/dom.js";
import { itemSummary } from "./details.js";

const DRAG_PIXELS = 4;

export function setUpPointer(stage, scrubber, choose) {
  const { view, element } = stage;
  const { canvas } = stage.pen;
  const tip = byId("tip");
  let drag = null;
  const scrub = (x) => scrubber.goTo(view.axis.indexOf(view.axis.timeAt(view.placeAt(x))));

  canvas.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    canvas.setPointerCapture(event.pointerId);
    drag = { x: event.offsetX, y: event.offsetY, onRuler: event.offsetY < stage.top };
    if (drag.onRuler) scrub(event.offsetX);
  });
  canvas.addEventListener("pointermove", (event) => {
    const { offsetX: x, offsetY: y } = event;
    showTip(drag ? null : stage.itemAt(x, y), event);
    if (drag?.onRuler) scrub(x);
    else if (drag && (drag.moved || Math.hypot(x - drag.x, y - drag.y) > DRAG_PIXELS)) {
      view.pan(drag.x - x);
      element.scrollTop += drag.y - y;
      drag = { x, y, moved: true };
      stage.redraw();
    }
  });
  canvas.addEventListener("pointerup", () => {
    if (drag && !drag.moved && !drag.onRuler) choose(stage.itemAt(drag.x, drag.y), false);
    drag = null;
  });
  canvas.addEventListener("pointercancel", () => {
    drag = null;
  });
  canvas.addEventListener("pointerleave", () => showTip(null));
  canvas.addEventListener("wheel", onWheel, { passive: false });

  function onWheel(event) {
    if (event.offsetX < view.left) return; // over the names, it scrolls the lanes
    event.preventDefault();
    const pixels = event.deltaMode ? 30 : 1;
    const [dx, dy] = [event.deltaX * pixels, event.deltaY * pixels];
    if (event.shiftKey || Math.abs(dx) > Math.abs(dy)) view.pan(dx || dy);
    else view.zoom(Math.exp(-dy / (event.ctrlKey ? 100 : 300)), event.offsetX);
    showTip(null);
    stage.redraw();
  }

  function showTip(item, event) {
    tip.hidden = !item;
    canvas.style.cursor = item ? "pointer" : "";
    if (!item) return;
    fill(tip, el("strong", {}, prose(item.facts.label)), el("br", {}), itemSummary(item));
    tip.style.left = `${Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 4)}px`;
    tip.style.top = `${event.clientY + 18}px`;
  }
}
