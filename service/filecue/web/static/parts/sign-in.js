// The form that trades a pasted token for the cookie.

import { signIn } from "../core/api.js";
import { h } from "../core/dom.js";
import { patch } from "../core/patch.js";
import { decode } from "../core/query.js";

export function signInForm(why, onSignedIn) {
  const field = h("input", { type: "password", required: true, autocomplete: "off" });
  const problem = h("p.bad", { role: "alert" }, why);

  function onsubmit(event) {
    event.preventDefault();
    const pasted = field.value.trim();
    const inLink = pasted.match(/^https?:.*#token=(.*)/)?.[1];
    field.value = "";
    signIn(inLink ? decode(inLink) : pasted).then(onSignedIn, (error) => patch(problem, error.message));
  }

  return h("form.card.narrow", { onsubmit },
    h("h1", {}, "Sign in"),
    h("p.muted", {}, "Open the link that ", h("code", {}, "filecue dashboard"), " prints, or paste the token here."),
    h("label.field", {}, "API token", field),
    problem,
    h("button.primary", {}, "Sign in"));
}
