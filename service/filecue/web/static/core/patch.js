// Brings the page in line with a fresh rendering by the least change, so that focus, selection and scrolling stay.

import { nodes } from "./dom.js";

export function holdsSelection(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

const isInUse = (node) => node.contains(document.activeElement) || holdsSelection(node);
const kind = (node) => `${node.nodeName} ${node.key ?? `.${node.classList?.[0]}`}`;

export const patch = (parent, ...children) => patchChildren(parent, nodes(children));

function patchChildren(parent, wanted) {
  const spare = new Map();
  for (const node of parent.childNodes) {
    if (!spare.has(kind(node))) spare.set(kind(node), []);
    spare.get(kind(node)).push(node);
  }
  const result = wanted.map((fresh) => {
    const live = spare.get(kind(fresh))?.shift();
    if (live) patchNode(live, fresh);
    return live ?? fresh;
  });
  for (const node of [...spare.values()].flat()) {
    // A row that newer ones have pushed out stays for as long as the reader is on it.
    if (parent.hasAttribute("data-feed") && isInUse(node)) result.push(node);
    else node.remove();
  }
  let cursor = parent.firstChild;
  for (const node of result) {
    // Moving a node would cost it the focus, so the others move around it.
    if (node === cursor || (node.parentNode === parent && isInUse(node))) cursor = node.nextSibling;
    else parent.insertBefore(node, cursor);
  }
}

function patchNode(live, fresh) {
  if (live instanceof Text) {
    if (live.data !== fresh.data) live.data = fresh.data;
    return;
  }
  // What the reader has entered stays until the view itself has another value.
  if (live instanceof HTMLInputElement && live.defaultValue !== fresh.defaultValue) {
    if (live.value !== fresh.defaultValue) live.value = fresh.defaultValue;
  }
  for (const { name } of [...live.attributes]) {
    if (!fresh.hasAttribute(name) && name !== "open") live.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (live.getAttribute(name) !== value) live.setAttribute(name, value);
  }
  for (const name in { ...live.handlers, ...fresh.handlers }) live[name] = fresh.handlers?.[name] ?? null;
  live.handlers = fresh.handlers;
  const choice = live instanceof HTMLSelectElement && live.querySelector("[selected]");
  if (fresh.update) fresh.update(live);
  else patchChildren(live, [...fresh.childNodes]);
  if (choice && !choice.hasAttribute("selected")) live.value = live.querySelector("[selected]").value;
  if (live.type === "checkbox") live.checked = fresh.checked;
}
