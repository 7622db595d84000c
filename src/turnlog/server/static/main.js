// The inspector's entry point: the route, the theme and the keyboard.

import { newSession } from "./actions.js";
import { may, watchCaller } from "./caller.js";
import { ask } from "./dialogs.js";
import { h, icon, iconButton, put } from "./dom.js";
import { currentRoute, go } from "./route.js";
import { sessionView } from "./session.js";
import { sidebar } from "./sidebar.js";
import { signInView } from "./sign-in.js";
import { usagePage } from "./usage-page.js";
import { chooseView, emptyView } from "./welcome.js";
import { workPage } from "./work-page.js";

const PAGES = { work: workPage, usage: usagePage };
const KEYS = [
  ["/", "Filter or search"],
  ["j k", "Next or previous session"],
  ["n p", "Next or previous message"],
  ["o", "Open or close the message's folds"],
  ["s e", "Go to the start or the end"],
  ["1 2 3", "Transcript, model's history, events"],
  ["i", "Write to the session"],
  ["c", "Start a session"],
  ["f", "Fork"],
  ["r", "Rename"],
  ["d", "Show or hide the details"],
  ["w u", "Work, usage"],
  ["t", "Light or dark"],
  ["?", "These keys"],
];

const root = document.documentElement;
const cameWithToken = new URLSearchParams(location.search).has("token");
const signedIn = new AbortController();
const stage = h(".content");
const cutOff = h(".cut-off", { role: "alert" });
const scrim = h(".scrim", { onclick: closePanels });
/** The session or the page on the stage. */
let shown = null;
let empty = null;

function switchTheme() {
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("turnlog-theme", (root.dataset.theme = dark ? "light" : "dark"));
}

function showKeys() {
  const line = ([keys, meaning]) => [h("dt", keys.split(" ").map((key) => h("kbd", key))), h("dd", meaning)];
  ask("Keys", h("dl.keys", KEYS.map(line)));
}

/** Close the list and the details, where the window is so narrow that they lie over the page. */
function closePanels() {
  if (scrim.checkVisibility()) document.body.classList.remove("flip-details");
  document.body.classList.remove("show-sidebar");
}

const sessions = sidebar(signedIn.signal, {
  tools: [iconButton("theme", "Light or dark (t)", switchTheme), iconButton("help", "Keys (?)", showKeys)],
  onList(rows) {
    const was = empty;
    empty = rows.length === 0;
    const { id, page } = currentRoute();
    if (id != null || page != null || was === empty) return;
    if (empty) show();
    else go({ id: rows[0].id }, { replace: true });
  },
});

function show() {
  const { id, page } = currentRoute();
  sessions.select({ id, page });
  if (id == null || id !== shown?.id) {
    shown?.close();
    document.title = "turnlog";
    shown = id != null ? sessionView(id, sessions.filterBy) : (Object.hasOwn(PAGES, page) ? PAGES[page]() : null);
    put(stage, shown?.element ?? (empty != null && (empty ? emptyView() : chooseView())));
  }
  shown?.load?.();
}

function onContact(error) {
  if (error?.status === 401) {
    signedIn.abort();
    shown?.close();
    put(document.body, signInView(error, cameWithToken));
    return;
  }
  const words = error ? `${error.message} What you see may be out of date. Trying again…` : "";
  if (words !== cutOff.textContent) put(cutOff, error && [icon("alert"), words]);
}

const COMMANDS = {
  "/": sessions.focus,
  j: () => sessions.step(1),
  k: () => sessions.step(-1),
  c: () => may("submit") && newSession(),
  d: () => document.body.classList.toggle("flip-details"),
  w: () => go({ page: "work" }),
  u: () => go({ page: "usage" }),
  t: switchTheme,
  "?": showKeys,
  Escape: closePanels,
};

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  if (event.target.matches("select, textarea, input:not([type=range], [type=checkbox])")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  const command = COMMANDS[event.key] ?? shown?.commands?.[event.key];
  if (!command) return;
  event.preventDefault();
  command();
}

function onNavigation() {
  closePanels();
  show();
}

function onAccessChange() {
  sessions.showAccess();
  shown?.close();
  shown = null;
  show();
}

const { signal } = signedIn;
addEventListener("keydown", onKey, { signal });
addEventListener("hashchange", onNavigation, { signal });
// A link to what is already shown changes no hash.
addEventListener("click", (event) => event.target.closest("a[href]") && closePanels(), { signal });

// The server has dealt with any token in the link by now, and it must not stay in the address bar or the history.
if (cameWithToken) history.replaceState(null, "", `./${location.hash}`);
root.dataset.theme = localStorage.getItem("turnlog-theme") ?? "";
put(document.body, cutOff, h(".frame", sessions.element, stage), scrim);
watchCaller({ onChange: onAccessChange, onContact }, signal);
