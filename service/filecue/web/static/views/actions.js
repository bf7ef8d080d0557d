// The record of what operators have done.

import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { cursorPager, empty, heading } from "../parts/basics.js";
import { actionTable } from "../parts/tables.js";

export const actions = {
  section: "actions",
  title: () => "Actions",
  load: ({ query }) => get("actions", { cursor: query.cursor }),

  render: ({ actions, next }, { query }) => [
    h("div.head", {}, heading("Operators’ actions")),
    h("section.card", { "aria-label": "Actions", "data-paged": true },
      actions.length ? actionTable(actions) : empty("Nobody has done anything yet."),
      cursorPager(query, next)),
  ],
};
