// Why a file has or hasn't run.

import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { counted, number } from "../core/format.js";
import { card, empty, heading, path, toneOf, triggerLink } from "../parts/basics.js";
import { output } from "../parts/output.js";
import { runTable } from "../parts/tables.js";

const MOST_FOLDERS = 50;
const MOST_TRIGGERS = 50;
const OBSTACLES = [
  "not_selected", "absent", "open_for_writing", "unreadable", "too_small", "waiting_for_companion", "outside_window", "ended",
];

const finding = ({ code, text }) =>
  h("li", { key: code },
    h(`span.badge.${OBSTACLES.includes(code) ? "warn" : toneOf(code)}`, {}, code.replaceAll("_", " ")),
    h("span", {}, text));

function verdict({ trigger, path: found, findings, runs }) {
  const printed = runs[0]?.attempts.at(-1)?.output;
  return h("section.card", { key: `${trigger} ${found}`, "aria-label": trigger },
    h("header", {}, h("h2", {}, triggerLink(trigger)), h("span.muted", {}, path(found))),
    h("ul.findings", {}, findings.map(finding)),
    runs.length > 0 && runTable(runs),
    printed && output(printed, "Output of the latest attempt"));
}

const unwatched = (folders) =>
  card("No trigger watches a folder that holds it", null,
    h("p.detail", {}, "These folders are watched:"),
    h("ul.folders", {},
      folders.slice(0, MOST_FOLDERS).map((folder) => h("li", {}, path(folder))),
      folders.length > MOST_FOLDERS && h("li.muted", {}, `and ${number(folders.length - MOST_FOLDERS)} more`)));

/** Where some triggers take the file, those that don't are folded away. */
function verdicts(triggers) {
  const isConcerned = (each) => each.selected || each.runs.length > 0;
  const folded = triggers.some(isConcerned) ? triggers.filter((each) => !isConcerned(each)) : [];
  const some = (list) => [
    list.slice(0, MOST_TRIGGERS).map(verdict),
    list.length > MOST_TRIGGERS &&
      empty(`And ${number(list.length - MOST_TRIGGERS)} more. An absolute path narrows them down.`),
  ];
  return [
    some(folded.length ? triggers.filter(isConcerned) : triggers),
    folded.length > 0 &&
      h("details.others", {}, h("summary", {}, `Not selected by ${counted(folded.length, "other trigger")}`), some(folded)),
  ];
}

export const explain = {
  title: ({ query }) => `Explain ${query.path ?? ""}`,
  // Each answer is a fresh look at the file, which may include hashing it.
  interval: () => 4000,
  load: ({ query }) => (query.path ? get("explain", { path: query.path }) : {}),

  render: ({ path: asked, triggers, watched }) =>
    asked
      ? [
          h("div.head", {}, heading(h("span.muted", {}, "Explain "), path(asked))),
          triggers.length ? verdicts(triggers) : unwatched(watched),
        ]
      : [h("div.head", {}, heading("Explain a path")), empty("Enter a path or a file’s name in the search box.")],
};
