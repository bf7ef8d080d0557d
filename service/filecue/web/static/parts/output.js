// A job's output. It follows the end, unless the reader has scrolled away from there or is selecting.

import { h } from "../core/dom.js";
import { holdsSelection } from "../core/patch.js";
import { textNodes } from "../core/text.js";

const NEAR_END_PX = 8;

export function output(text, label) {
  const element = h("pre.output", { tabindex: 0, role: "region", "aria-label": label });

  element.update = (live) => {
    if (live.shownText === text) return;
    const before = live.shownText ?? "";
    const isFollowing = live.scrollHeight - live.scrollTop - live.clientHeight < NEAR_END_PX && !holdsSelection(live);
    if (text.startsWith(before)) live.append(...textNodes(text.slice(before.length), { lines: true }));
    // Its beginning has been dropped, which would pull the text from under the reader.
    else if (isFollowing || !before) live.replaceChildren(...textNodes(text, { lines: true }));
    else return;
    live.shownText = text;
    if (isFollowing) live.scrollTop = live.scrollHeight;
  };
  // Most renderings are only compared with the page, and never need the text.
  queueMicrotask(() => element.isConnected && element.update(element));
  return element;
}
