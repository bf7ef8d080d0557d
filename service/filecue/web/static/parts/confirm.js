// Asks before what is hard to undo.

import { h } from "../core/dom.js";

/** Resolves to null for no, and otherwise to whether `option`, a checkbox's label, was ticked. */
export function confirm({ title, text, yes, option }) {
  const box = h("input", { type: "checkbox" });
  const dialog = h("dialog", { "aria-labelledby": "question", "aria-describedby": "consequence" },
    h("h2", { id: "question" }, title),
    h("div", { id: "consequence" }, [text].flat().map((paragraph) => h("p", {}, paragraph))),
    option && h("label.check", {}, box, option),
    h("div.buttons", {},
      h("button", { type: "button", autofocus: true, onclick: () => dialog.close() }, "Go back"),
      h("button.primary", { type: "button", onclick: () => dialog.close("yes") }, yes)));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes" ? { isTicked: box.checked } : null);
    });
  });
}
