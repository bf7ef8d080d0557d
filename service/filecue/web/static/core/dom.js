// Builds nodes. Every string becomes text, with its hidden characters marked; nothing is ever parsed as markup.

import { marked, textNodes } from "./text.js";

/** Flattens, and drops what a condition leaves behind: false, null, undefined and "". */
export const nodes = (...children) =>
  children.flat(Infinity).flatMap((child) => {
    if (child instanceof Node) return child;
    return child || child === 0 ? textNodes(String(child)) : [];
  });

function fill(element, attributes, children) {
  element.handlers = {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = element.handlers[name] = value;
    else if (name === "key") element.key = value;
    else if (value || value === 0) element.setAttribute(name, value === true ? "" : marked(String(value)));
  }
  element.append(...nodes(children));
  return element;
}

/** `tag` may have classes: "p.note". A `key` tells `patch` which of its siblings an element is. */
export function h(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = fill(document.createElement(name), attributes, children);
  if (classes.length) element.classList.add(...classes);
  return element;
}

export const svg = (name, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", name), attributes, children);
