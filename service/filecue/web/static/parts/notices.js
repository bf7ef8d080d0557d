// What became of an action. Good news goes by itself; a refusal stays until it is closed or the next action ends.

import { h } from "../core/dom.js";

const SHOWN_MS = 5000;
const notices = document.querySelector("#notices");

export function announce(text) {
  const notice = h("div.notice", {}, text);
  notices.replaceChildren(notice);
  setTimeout(() => notice.remove(), SHOWN_MS);
}

export function complain(title, details) {
  const origin = document.activeElement;
  function close() {
    notices.replaceChildren();
    origin.focus({ preventScroll: true });
  }
  notices.replaceChildren(
    h("div.notice.refusal", { role: "alert" },
      h("div", {}, h("strong.bad", {}, title), h("div", {}, details)),
      h("button", { type: "button", onclick: close }, "Close")));
}

addEventListener("keydown", (event) => {
  if (event.key === "Escape") notices.querySelector("button")?.click();
});
