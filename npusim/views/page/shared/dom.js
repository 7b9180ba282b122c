// The only way that the pages make elements. Strings become text nodes, never markup.

export function el(tag, attributes, ...children) {
  return make(document.createElement(tag), attributes, children);
}

export function svgEl(tag, attributes, ...children) {
  return make(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function make(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(2)) if (child) element.append(child);
  return element;
}

/** Our messages put names between backticks. */
export function prose(text) {
  return text.split("`").map((part, index) => (index % 2 ? el("code", {}, part) : part));
}

export function byId(id) {
  return document.getElementById(id);
}

export function pageData() {
  return JSON.parse(byId("data").textContent);
}

export function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}
