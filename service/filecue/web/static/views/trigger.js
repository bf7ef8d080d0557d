// One trigger: its sources, its activity, and all that can be done to it.

import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { duration, number } from "../core/format.js";
import { href, triggerPath } from "../core/route.js";
import { ago, at, badge, card, empty, facts, heading, note, path, reasonOf, runLink, table } from "../parts/basics.js";
import { loadActivity, plot } from "../parts/plot.js";
import { triggerButtons } from "../parts/steering.js";
import { PASS_COLUMNS, runCounts, runTable } from "../parts/tables.js";

const LATEST_RUNS = 10;

const SOURCE_COLUMNS = {
  Folder: (source) => [
    path(source.path),
    source.problem && h("div.note.bad", {}, source.problem, source.problem_since && [", since ", at(source.problem_since)]),
    Object.entries(source.unreadable).map(([folder, why]) => h("div.note.bad", {}, path(folder), ": ", why)),
    Object.entries(source.waiting).map(([file, why]) => note(path(file), ": ", why)),
    source.transfers.map((each) => note(runLink(each.run_id), " is ", each.progress)),
    note(source.replica && `watched by ${source.replica}`),
    note(source.value !== null && `last measured ${number(source.value)}`),
  ],
  State: (source) => badge(source.state),
  ...PASS_COLUMNS,
};

const STUCK_COLUMNS = {
  What: (each) => [path(each.path), note(each.reason)],
  Cause: (each) => each.cause,
  Since: (each) => ago(each.since),
  Run: (each) => each.run_id && runLink(each.run_id),
};

const stuckCard = ({ stuck, stuck_examples: examples }) =>
  card("Stuck", h("span.muted", {}, stuck > examples.length ? `${number(examples.length)} of ${number(stuck)}` : ""),
    table("stuck", STUCK_COLUMNS, examples, (each) => [each.cause, each.path, each.run_id].join(" ")));

export const trigger = {
  section: "triggers",
  title: ({ subject }) => subject,

  async load({ subject, query }) {
    const [status, activity, { runs }] = await Promise.all([
      get(triggerPath(subject)),
      loadActivity(query, subject),
      get("runs", { trigger: subject, limit: LATEST_RUNS }),
    ]);
    return { status, activity, runs };
  },

  render: ({ status, activity, runs }) => [
    h("div.head", {}, heading(status.name), badge(status.state), h("div.buttons", {}, triggerButtons(status, { all: true }))),
    h("section.card", { "aria-label": "Summary" },
      status.reason && h("p.reason", {}, reasonOf(status)),
      facts({
        Type: status.type,
        "Waits for": path(status.summary),
        Jobs: status.jobs.join(" → "),
        "Next deadline": status.next_deadline && [at(status.next_deadline), note(ago(status.next_deadline))],
        "Working folder": status.safety.working_folder && path(status.safety.working_folder),
        "Stuck after": duration(status.safety.stuck_after),
        "Crashes until a run fails": Object.values(status.safety.max_interruptions).join(" → "),
        "Open and unhandled runs": runCounts(status),
      })),
    status.stuck > 0 && stuckCard(status),
    card("Sources", null, table("sources", SOURCE_COLUMNS, status.sources, (source) => source.path)),
    plot(activity),
    card("Latest runs", h("a", { href: href("runs", { trigger: status.name }) }, "All its runs"),
      runs.length ? runTable(runs) : empty("Nothing has run yet.")),
  ],
};
