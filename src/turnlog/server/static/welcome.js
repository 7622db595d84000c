// What fills the page when no session does.

import { newSession } from "./actions.js";
import { caller, may } from "./caller.js";
import { h, iconButton } from "./dom.js";

const FIRST_SESSION = `import turnlog

with turnlog.open("turnlog.db") as store, store.open_session("hello") as session:
    session.user("What is in this repository?")
    session.assistant("Let me look.")`;

/** Return the button that opens the list of sessions in a narrow window. */
export function menuButton() {
  return h(".narrow.menu", iconButton("menu", "Sessions", () => document.body.classList.toggle("show-sidebar")));
}

export function card(title, ...body) {
  return h("main.welcome", menuButton(), h("div", h("img", { src: "static/logo.svg", alt: "" }), h("h1", title), body));
}

export function emptyView() {
  const examples = [
    h("p", "The examples use the default store. If you serve another, name it in place of ", h("code", "turnlog.db"), "."),
    h("h2", "Record one"),
    h("pre.code", FIRST_SESSION),
    h("h2", "Or import the ones you have"),
    h("pre.code", "turnlog --store turnlog.db import ~/.claude/projects ~/.codex/sessions"),
  ];
  const start = h("p", h("button.primary", { type: "button", onclick: newSession }, "Start a session"));
  return card(
    "No sessions yet",
    h("p", "This page is live: a session shows here as soon as it begins."),
    caller.limited ? may("submit") && start : examples,
  );
}

export function chooseView() {
  return card("Choose a session", h("p", "Pick one from the list, or press ", h("kbd", "?"), " for the keys."));
}

export function failureView(error) {
  return card(error.status === 404 ? "No such session" : "This could not be loaded", h("p", error.message));
}
