// Shows one view, and keeps it up to date.
//
// A view has `title(route)`, `load(route)` and `render(data, route)`. It may have `section`, its place in the
// navigation, and `interval(data, route)`, the milliseconds between loads.

import { signInForm } from "../parts/sign-in.js";
import { ApiError } from "./api.js";
import { h } from "./dom.js";
import { clock, sentence } from "./format.js";
import { patch } from "./patch.js";
import { forgetStatus, now, status } from "./status.js";
import { marked, textNodes } from "./text.js";

const INTERVAL_MS = 2000;
// An action's effects follow within moments, so for a while the view looks more often.
const EAGER_INTERVAL_MS = 400;
const EAGER_MS = 2000;
const MOST_REST_MS = 10_000;
// A slow service gets this many times as long to itself as it took to answer.
const REST_FACTOR = 5;

const [main, outage, problems] = ["main", "#outage", "#problems"].map((each) => document.querySelector(each));
// By entry of the history.
const scrolls = new Map();
let shown = null;
let timer;
// An answer counts only if nothing has been asked since.
let turn = 0;
let eagerUntil = 0;

export function show(view, route) {
  if (!history.state?.entry) history.replaceState({ entry: Math.random() }, "");
  if (shown) scrolls.set(shown.entry, scrollY);
  const isSamePage = shown?.view === view && shown.route.subject === route.subject && !shown.isNew;
  const isSameLeaf = isSamePage && ["cursor", "page"].every((key) => shown.route.query[key] === route.query[key]);
  shown = { ...(isSamePage && shown), view, route, entry: history.state.entry, isNew: !isSamePage, isSameLeaf };
  for (const link of document.querySelectorAll("[data-section]")) {
    link.ariaCurrent = link.dataset.section === view.section ? "page" : null;
  }
  if (isSamePage && shown.data && view.filtersItself) draw(view.render(shown.data, route));
  clearTimeout(timer);
  // Typing in a filter is no reason to ask at each key.
  if (isSamePage && view.filtersItself) rest(150);
  else load();
}

/** After an action. */
export function refresh() {
  forgetStatus();
  eagerUntil = performance.now() + EAGER_MS;
  return load();
}

function rest(milliseconds) {
  turn += 1;
  if (!document.hidden && milliseconds < Infinity) timer = setTimeout(load, milliseconds);
}

async function load() {
  clearTimeout(timer);
  if (!shown) return;
  const [{ view, route }, mine, began] = [shown, ++turn, performance.now()];
  let data, service, error;
  try {
    data = await view.load(route);
    ({ service } = await status());
  } catch (caught) {
    if (!(caught instanceof ApiError)) throw caught;
    error = caught;
  }
  if (mine !== turn) return;
  if (error?.status === 401) {
    askForToken(document.body.dataset.signedIn === "true" ? "The session has ended." : "");
    return;
  }
  const usual = (data && view.interval?.(data, route)) || INTERVAL_MS;
  const interval = began < eagerUntil ? EAGER_INTERVAL_MS : usual;
  rest(Math.max(interval, Math.min(REST_FACTOR * (performance.now() - began), MOST_REST_MS)));
  patch(outage, error?.isOutage && outageBanner(error));
  if (error) {
    forgetStatus();
    if (!error.isOutage || shown.isNew) draw(failure(error));
    return;
  }
  Object.assign(shown, { data, loaded: now() });
  setSignedIn(true);
  patch(problems, service.problems.map(problemBanner));
  document.title = marked(`${view.title(route)} · filecue${service.instance === "default" ? "" : ` ${service.instance}`}`);
  draw(view.render(data, route));
}

const problemBanner = (text) =>
  h("p.banner.warn", {}, h("strong", {}, "Service problem: "), textNodes(text, { lines: true }));

const outageBanner = (error) =>
  h("p.banner.bad", {}, h("strong", {}, sentence(error.message)), " Trying again.",
    shown.loaded && ` This page is as it was at ${clock(shown.loaded)}.`);

const failure = (error) =>
  h("section.card.narrow", {},
    h("h1", { tabindex: -1 }, error.status === 404 ? "Not found" : "This page can’t be shown"),
    h("p", {}, sentence(error.message)),
    h("a", { href: "#/" }, "All triggers"));

function draw(content) {
  const hadFocus = main.contains(document.activeElement);
  const isFirst = !main.querySelector("h1");
  if (shown.isNew) main.replaceChildren();
  patch(main, content);
  if (shown.isNew) {
    scrollTo(0, scrolls.get(shown.entry) ?? 0);
    if (!isFirst) main.querySelector("h1").focus({ preventScroll: true });
  } else if (!shown.isSameLeaf) {
    const list = main.querySelector("[data-paged]");
    if (list?.getBoundingClientRect().top < 0) list.scrollIntoView();
  }
  if (hadFocus && document.activeElement === document.body) main.focus({ preventScroll: true });
  Object.assign(shown, { isNew: false, isSameLeaf: true });
}

function setSignedIn(isSignedIn) {
  document.body.dataset.signedIn = isSignedIn;
  for (const element of document.body.querySelectorAll("[data-signed-in]")) element.hidden = !isSignedIn;
}

/** Clears the page of all data. The address stays, so that signing in leads back to its view. */
export function askForToken(why = "") {
  clearTimeout(timer);
  turn += 1;
  shown = null;
  forgetStatus();
  setSignedIn(false);
  document.title = "Sign in · filecue";
  document.querySelector("dialog")?.close();
  document.querySelector("#search").reset();
  for (const each of [outage, problems, document.querySelector("#notices")]) each.replaceChildren();
  main.replaceChildren(signInForm(why, () => dispatchEvent(new HashChangeEvent("hashchange"))));
  main.querySelector("input").focus();
}

history.scrollRestoration = "manual";
document.addEventListener("visibilitychange", () => {
  if (document.hidden) clearTimeout(timer);
  else if (shown?.view.interval?.(shown.data ?? {}, shown.route) !== Infinity) load();
});
