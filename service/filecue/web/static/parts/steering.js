// The buttons that act on triggers and runs.

import { post } from "../core/api.js";
import { h } from "../core/dom.js";
import { capitalized, counted, number } from "../core/format.js";
import { runPath, triggerPath } from "../core/route.js";
import { refresh } from "../core/stage.js";
import { OPEN_STATES, runLink } from "./basics.js";
import { confirm } from "./confirm.js";
import { announce, complain } from "./notices.js";

const DONE = {
  pause: "Paused", resume: "Resumed", stop: "Stopped", start: "Started", scan: "Scanning", accept: "Accepted",
  retry: "Retried", cancel: "Cancelled", dismiss: "Dismissed",
};
const CONSEQUENCES = {
  stop: "It ends, also after a restart, until it is started again. It has no deadlines meanwhile, and its open runs finish.",
  accept: "Its folders are taken as real, as they are now. Known files that are missing count as deleted, which may start jobs.",
  retry: "Each run that can be retried gets another attempt, and then its trigger’s further jobs and disposal.",
  cancel: "A running job gets TERM, then KILL. The files stay where they are, and don’t run again until they change or are retried.",
  dismiss: "A dismissed run no longer counts as unhandled, is passed over by “Retry all”, and goes with the rest of the history.",
};
const BULK_STATES = { retry: ["failed", "held", "cancelled", "delayed"], cancel: OPEN_STATES, dismiss: ["failed", "missed", "cancelled"] };
const underWay = new Set();

function button({ label, name, verb, path, query, question, report }) {
  const target = `${path}/${verb}`;
  async function onclick(event) {
    // The second click of a double click would land on the opposite action.
    if (underWay.has(target) || event.detail > 1) return;
    const answer = question ? await confirm({ text: CONSEQUENCES[verb], ...question }) : {};
    if (!answer) return;
    underWay.add(target);
    announce("Working…");
    try {
      report(await post(target, { ...query, cancel: answer.isTicked }));
    } catch (error) {
      complain(error.status ? "Refused" : "No answer, so it may or may not have been done", error.message);
    }
    underWay.delete(target);
    await refresh();
  }
  // Pause and Resume are one button, which keeps the focus. No other may turn into another under the reader's hand.
  const key = verb === "resume" ? "pause" : verb;
  return h("button", { key, type: "button", "aria-label": name, onclick }, label);
}

/** A row of the overview has room for the everyday ones only. */
export function triggerButtons({ name, state }, { all = false } = {}) {
  const verbs = { paused: ["resume", "stop"], ended: ["start"] }[state] ?? ["pause", "scan", "stop"];
  const questions = {
    stop: { title: `Stop ${name}?`, yes: "Stop trigger", option: "Cancel its open runs too" },
    accept: { title: `Accept the folders of ${name}?`, yes: "Accept folders" },
  };
  return (all ? [...verbs, "accept"] : verbs.filter((verb) => verb !== "stop")).map((verb) =>
    button({
      label: capitalized(verb) + (questions[verb] ? "…" : ""),
      name: `${capitalized(verb)} ${name}`,
      verb,
      path: triggerPath(name),
      question: questions[verb],
      report: () => announce(`${DONE[verb]} ${name}`),
    }));
}

export function runButtons(run) {
  const questions = {
    cancel: { title: "Cancel this run?", yes: "Cancel run" },
    dismiss: { title: "Dismiss this run?", yes: "Dismiss run" },
    retry: run.redelivery && {
      title: "Retry this run all the same?",
      text: [`${run.redelivery}.`, "A retry may process the same data a second time."],
      yes: "Retry anyway",
    },
  };
  return Object.keys(BULK_STATES)
    .filter((verb) => BULK_STATES[verb].includes(run.state) && !(verb === "dismiss" && (run.dismissed || run.handled_by)))
    .map((verb) =>
      button({
        label: capitalized(verb) + (questions[verb] ? "…" : ""),
        verb,
        path: runPath(run.id),
        query: { force: verb === "retry" && Boolean(run.redelivery) },
        question: questions[verb],
        report: () => announce(verb === "cancel" ? "Cancelling the run" : `${DONE[verb]} the run`),
      }));
}

/** Those that can apply to runs which match the filter. */
export function bulkButtons(filter) {
  const given = Object.entries(filter).filter(([, value]) => value);
  const terms = given.map(([key, value]) => (key === "unhandled" ? "an unhandled failure" : `${key} “${value}”`));
  const scope = given.length
    ? `This takes the runs, on all pages, with ${terms.join(", ")}.`
    : "No filter is set, so this takes the runs of all triggers.";
  return Object.keys(BULK_STATES).flatMap((verb) => {
    const outcomes = filter.outcome?.split(",").filter((state) => BULK_STATES[verb].includes(state));
    if (outcomes?.length === 0 || (filter.unhandled && verb === "cancel")) return [];
    const yes = `${capitalized(verb)} all`;
    return button({
      label: `${yes}…`,
      verb,
      path: "runs",
      query: { ...filter, outcome: outcomes?.join(","), all: !given.length },
      question: { title: `${yes} that match?`, text: [scope, CONSEQUENCES[verb]], yes },
      report: (handled) => reportHandled(verb, handled),
    });
  });
}

function reportHandled(verb, { done, refused, refusals }) {
  const summary = `${DONE[verb]} ${counted(done, "run")}`;
  if (!refused) {
    announce(summary);
    return;
  }
  complain(`${summary}; ${number(refused)} refused`,
    h("ul", {},
      refusals.map(({ id, reason }) => h("li", {}, runLink(id), ": ", reason)),
      refused > refusals.length && h("li", {}, `and ${number(refused - refusals.length)} more`)));
}
