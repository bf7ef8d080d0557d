// Wires up the page around the views, and signs in with the link.

import { signIn, signOut } from "./core/api.js";
import { go, parseRoute } from "./core/route.js";
import { askForToken, show } from "./core/stage.js";
import { unmarked } from "./core/text.js";
import { complain } from "./parts/notices.js";
import { actions } from "./views/actions.js";
import { explain } from "./views/explain.js";
import { overview } from "./views/overview.js";
import { run } from "./views/run.js";
import { runs } from "./views/runs.js";
import { trigger } from "./views/trigger.js";
import { unknown } from "./views/unknown.js";

const VIEWS = new Map([
  ["", overview],
  ["triggers/*", trigger],
  ["runs", runs],
  ["runs/*", run],
  ["explain", explain],
  ["actions", actions],
]);
const search = document.querySelector("#search");

async function arrive() {
  const route = parseRoute();
  if (route.token === undefined) {
    show(VIEWS.get(route.name + (route.subject ? "/*" : "")) ?? unknown, route);
    return;
  }
  history.replaceState(null, "", "#/");
  try {
    await signIn(route.token);
  } catch (error) {
    askForToken(error.message);
    return;
  }
  arrive();
}

addEventListener("hashchange", arrive);
addEventListener("keydown", (event) => {
  const isTaken = event.ctrlKey || event.metaKey || event.target.closest("input:not([type=checkbox]), dialog");
  if (event.key === "/" && !isTaken && !search.hidden) {
    event.preventDefault();
    search.elements.path.focus();
    search.elements.path.select();
  }
});
search.addEventListener("submit", (event) => {
  event.preventDefault();
  go("explain", { path: unmarked(search.elements.path.value) });
});
document.querySelector("#skip").addEventListener("click", () => document.querySelector("main").focus());
document.querySelector("#sign-out").addEventListener("click", () =>
  signOut().then(
    () => askForToken(),
    (error) => (error.status === 401 ? askForToken() : complain("You are still signed in", error.message)),
  ),
);
arrive();
