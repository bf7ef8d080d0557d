// An address that leads to no view.

import { h } from "../core/dom.js";
import { heading } from "../parts/basics.js";

export const unknown = {
  title: () => "Not found",
  load: () => ({}),
  render: () => h("section.card.narrow", {}, heading("There is no such page"), h("a", { href: "#/" }, "All triggers")),
};
