// The runs, the latest first, with filters.

import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { amend, go, href } from "../core/route.js";
import { status } from "../core/status.js";
import { unmarked } from "../core/text.js";
import { OPEN_STATES, OUTCOMES, cursorPager, empty, heading } from "../parts/basics.js";
import { bulkButtons } from "../parts/steering.js";
import { runTable } from "../parts/tables.js";

const KEYS = ["trigger", "job", "outcome", "path", "since", "until", "unhandled"];
const filterIn = (query) => Object.fromEntries(KEYS.filter((key) => query[key]).map((key) => [key, query[key]]));

function apply(event) {
  event.preventDefault();
  const form = event.currentTarget.closest("form");
  go("runs", Object.fromEntries([...new FormData(form)].map(([key, value]) => [key, unmarked(value)])));
}

function select(label, name, options, chosen = "") {
  const all = new Map([["", "Any"], ...options]);
  if (!all.has(chosen)) all.set(chosen, chosen.replaceAll(",", ", "));
  return h("label.field", {}, h("span", { id: `${name}-label` }, label),
    h("select", { name, "aria-labelledby": `${name}-label`, onchange: apply },
      [...all].map(([value, text]) =>
        Object.assign(h("option", { key: value, selected: value === chosen }, text), { value }))));
}

function filterForm(filter, triggers) {
  const named = (names) => [...new Set(names)].sort().map((name) => [name, name]);
  const states = [[OPEN_STATES.join(","), "Any open"], ...[...OPEN_STATES, ...OUTCOMES].map((state) => [state, state])];
  const field = (label, name, placeholder) =>
    h("label.field", {}, label,
      h("input", { name, placeholder, value: filter[name], autocomplete: "off", autocapitalize: "off", spellcheck: "false" }));
  return h("form.card.filters", { "aria-label": "Filters", onsubmit: apply },
    select("Trigger", "trigger", named(triggers.map((each) => each.name)), filter.trigger),
    select("Job", "job", named(triggers.flatMap((each) => each.jobs)), filter.job),
    select("State", "outcome", states, filter.outcome),
    field("Path", "path", "a.csv, *.csv"),
    field("Since (ago, or UTC)", "since", "2h, 2027-01-31"),
    field("Until (ago, or UTC)", "until", "30m, 2027-01-31"),
    h("div.buttons", {},
      h("label.check", {},
        h("input", { type: "checkbox", name: "unhandled", value: "true", checked: Boolean(filter.unhandled), onchange: apply }),
        "Unhandled failures only"),
      Object.keys(filter).length > 0 && h("a", { href: href("runs") }, "Clear"),
      h("button.primary", {}, "Filter")));
}

function results({ runs, next, refusal }, query) {
  if (refusal) return h("p.empty.bad", { role: "alert" }, refusal);
  const nothing = next ? "None on this page. The search goes on under “Older”." : "No runs match.";
  return [runs.length ? runTable(runs) : empty(nothing), cursorPager(query, next)];
}

export const runs = {
  section: "runs",
  title: () => "Runs",
  interval: (_, { query }) => query.frozen && Infinity,

  async load({ query }) {
    const page = get("runs", { ...filterIn(query), cursor: query.cursor }).catch((error) => {
      // The form must stay, for the filter to be mended.
      if (error.status === 400 || error.status === 404) return { refusal: error.message };
      throw error;
    });
    const [found, { triggers }] = await Promise.all([page, status()]);
    return { ...found, triggers };
  },

  render: (data, { query }) => [
    h("div.head", {},
      heading("Runs"),
      h("label.check", {},
        h("input", { type: "checkbox", checked: !query.frozen, onchange: (event) => amend({ frozen: !event.target.checked }) }),
        "Live"),
      h("div.buttons", {}, (data.runs?.length > 0 || data.next) && bulkButtons(filterIn(query)))),
    filterForm(filterIn(query), data.triggers),
    h("section.card", { "aria-label": "Runs", "data-paged": true }, results(data, query)),
  ],
};
