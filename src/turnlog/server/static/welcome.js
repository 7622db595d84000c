// What fills the page when no session does.

import { h, iconButton } from "./dom.js";

const FIRST_SESSION = `import turnlog

with turnlog.open("turnlog.db") as store, store.open_session("hello") as session:
    session.user("What is in this repository?")
    session.assistant("Let me look.")`;

function card(title, ...body) {
  const menu = h(".narrow", iconButton("menu", "Sessions", () => document.body.classList.toggle("show-sidebar")));
  return h("main.welcome", menu, h("div", h("img", { src: "static/logo.svg", alt: "" }), h("h1", title), body));
}

export function emptyView() {
  return card(
    "No sessions yet",
    h("p", "This page is live: a session shows here as soon as any process writes it to this store."),
    h("p", "The examples use the default store. If you serve another, name it in place of ", h("code", "turnlog.db"), "."),
    h("h2", "Record one"),
    h("pre.code", FIRST_SESSION),
    h("h2", "Or import the ones you have"),
    h("pre.code", "turnlog --store turnlog.db import ~/.claude/projects ~/.codex/sessions"),
  );
}

export function chooseView() {
  return card("Choose a session", h("p", "Pick one from the list, or press ", h("kbd", "?"), " for the keys."));
}

export function failureView(error) {
  if (error.status === 404) return card("No such session", h("p", "It has been deleted, or is in another store."));
  if (error.status !== 401) return card("This could not be loaded", h("p", error.message));
  const token = h("input", { name: "token", type: "password", placeholder: "Token", "aria-label": "Token", required: true });
  const wrong = new URLSearchParams(location.search).has("token");
  return card(
    "Sign in",
    h("p", "Open the link that ", h("code", "turnlog serve"), " printed, or enter its token."),
    h("form", { action: `./${location.hash}` }, token, h("button.primary", "Sign in")),
    wrong && h("p.wrong", "That token is not this server's. A generated one changes at each start."),
    h("p", "If this page is part of another service, sign in there and reload."),
  );
}
