// The tables that more than one view shows.

import { h } from "../core/dom.js";
import { counted, duration, number, size } from "../core/format.js";
import { href, runPath } from "../core/route.js";
import { ago, at, none, note, path, runBadge, runLink, secondsOf, table, toneOf, triggerLink } from "./basics.js";

const COUNTED_STATES = { running: "running", waiting: "waiting,delayed,gathering", held: "held", failed: "failed", missed: "missed" };

/** The filter for the runs behind one of a trigger's counts. */
export const filterOf = (count) => ({ outcome: COUNTED_STATES[count], unhandled: toneOf(count) === "bad" });

export function runCounts({ name, runs }) {
  const links = Object.keys(COUNTED_STATES).filter((key) => runs[key]).map((key) =>
    h(`a.${toneOf(key)}`, { key, href: href("runs", { trigger: name, ...filterOf(key) }) }, `${number(runs[key])} ${key}`));
  return links.length ? h("div.counts", {}, links) : none();
}

/** For a trigger, or one of its sources. */
export const PASS_COLUMNS = {
  Detection: (each) => [each.detection ?? none(), note(counted(each.checks, "check"))],
  "Last pass": (each) => [
    ago(each.last_pass),
    note(each.last_pass_seconds !== null && `took ${duration(each.last_pass_seconds)}`),
  ],
  "Next pass": (each) => [ago(each.next_pass), note(each.next_pass_reason)],
  Files: (each) => [`${number(each.tracked)} tracked`, note(each.settling > 0 && `${number(each.settling)} settling`)],
};

export function runTitle({ files, file_count: count, value, state }) {
  if (files.length) return [path(files[0].relative || files[0].path), count > 1 && ` and ${number(count - 1)} more`];
  if (value !== null) return `Measured ${number(value)}`;
  return state === "missed" ? "Missed deadline" : "No files";
}

const RUN_COLUMNS = {
  Run: (run) => [h("a", { href: href(runPath(run.id)) }, runTitle(run)), note(run.reason)],
  State: runBadge,
  Trigger: (run) => triggerLink(run.trigger),
  Job: (run) => run.job || none(),
  Created: (run) => at(run.created),
  Took: (run) => [
    run.started && (run.ended || run.state === "running") ? duration(secondsOf(run)) : none(),
    note(run.attempt > 1 && `attempt ${run.attempt}`),
  ],
};

export const runTable = (runs) => table("runs", RUN_COLUMNS, runs, (run) => run.id, { feed: true });

function whereabouts({ disposed, location, withdrawn, obstacle }) {
  const words = { moved: "moved to ", deleted: "deleted", left: "left in place, as it had changed ", gone: "gone " }[disposed];
  return [
    words ?? (location ? "now at " : (withdrawn ?? "not moved")),
    location && disposed !== "deleted" && path(location),
    obstacle && h("div.note.bad", {}, obstacle),
  ];
}

const FILE_COLUMNS = {
  File: (file) => [
    h("a", { href: href("explain", { path: file.path }), title: "Explain this path" }, path(file.path)),
    note(file.sha256 && ["SHA-256 ", path(file.sha256)]),
  ],
  Event: (file) => [file.event, note(file.role)],
  Size: (file) => size(file.size),
  "Where it went": whereabouts,
};

export const fileTable = (files) => table("files", FILE_COLUMNS, files, (file) => file.path);

const ACTION_COLUMNS = {
  Action: (action) => h("strong", {}, action.action),
  Trigger: (action) => triggerLink(action.trigger),
  Run: (action) => (action.run_id ? runLink(action.run_id) : none()),
  By: (action) => action.actor,
  Time: (action) => at(action.time),
};

export const actionTable = (actions) =>
  table("actions", ACTION_COLUMNS, actions, (each) => `${each.time} ${each.action} ${each.run_id}`, { feed: true });
