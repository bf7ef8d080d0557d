// The address after its "#": /name/subject?query.

import { decode, encode, fromQuery, toQuery } from "./query.js";

export function parseRoute() {
  const token = location.hash.match(/^#\/?token=(.*)/)?.[1];
  if (token !== undefined) return { token: decode(token) };
  const [, path, query = ""] = location.hash.match(/^#?\/?([^?]*)(?:\?(.*))?/);
  const [name, ...rest] = path.split("/");
  return { path, name, subject: decode(rest.join("/")), query: fromQuery(query) };
}

export const href = (path, query = {}) => `#/${path}${toQuery(query)}`;
export const triggerPath = (name) => `triggers/${encode(name)}`;
export const runPath = (id) => `runs/${encode(id)}`;

/** The present view, with some of its query changed. */
export function hrefWith(changes) {
  const { path, query } = parseRoute();
  return href(path, { ...query, ...changes });
}

export function go(path, query) {
  location.hash = href(path, query);
}

/** Adds nothing to the history, so it suits each keystroke. */
export function amend(changes) {
  history.replaceState(history.state, "", hrefWith(changes));
  dispatchEvent(new HashChangeEvent("hashchange"));
}
