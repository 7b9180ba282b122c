// The part of the axis that is on the screen.

const MARGIN = 0.012;
const NARROWEST_BEATS = 0.5;

export class Viewport {
  /** `left` and `right` are pixels; `from` and `span` are on the axis. */
  left = 0;
  right = 1;
  from = 0;
  span = 1;

  setAxis(axis) {
    this.axis = axis;
    this.fit();
  }

  get scale() {
    return (this.right - this.left) / this.span;
  }

  x(place) {
    return this.left + (place - this.from) * this.scale;
  }

  placeAt(x) {
    return this.from + (x - this.left) / this.scale;
  }

  fit() {
    this.#show(0, Infinity);
  }

  zoom(factor, x = (this.left + this.right) / 2) {
    const anchor = this.placeAt(x);
    const span = Math.max(this.span / factor, this.#narrowest());
    this.#show(anchor - ((anchor - this.from) * span) / this.span, span);
  }

  pan(pixels) {
    this.#show(this.from + pixels / this.scale, this.span);
  }

  /** Moves as little as it can to show a stretch, and zooms in if that would be a sliver. */
  reveal(left, right, leastPixels = 0) {
    const width = Math.max(right - left, this.axis.beat);
    let span = Math.max(this.span, width * 1.1);
    if (width * this.scale < leastPixels) span = width * 30;
    else if (left >= this.from && right <= this.from + this.span) return;
    this.#show((left + right - span) / 2, span);
  }

  #narrowest() {
    return Math.min(NARROWEST_BEATS * this.axis.beat, this.axis.length);
  }

  #show(from, span) {
    const margin = this.axis.length * MARGIN;
    this.span = Math.min(Math.max(span, this.#narrowest()), this.axis.length + 2 * margin);
    this.from = Math.max(-margin, Math.min(from, this.axis.length + margin - this.span));
  }
}
