// Modelled nanoseconds, as text.

const UNITS = [
  [1e9, "s"],
  [1e6, "ms"],
  [1e3, "µs"],
  [1, "ns"],
];
const EXACT = new Intl.NumberFormat("en", { maximumFractionDigits: 9 });
const ROUNDED = new Intl.NumberFormat("en", { maximumSignificantDigits: 4 });

function inUnits(ns, format) {
  const [size, name] = UNITS.find(([each]) => ns >= each) ?? UNITS[2];
  return `${format.format(ns / size)} ${name}`;
}

export function instantText(ns) {
  return inUnits(Math.round(ns), EXACT);
}

export function lengthText(ns) {
  return inUnits(ns, ROUNDED);
}
