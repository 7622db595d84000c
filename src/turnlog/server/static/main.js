// The inspector's entry point: the route, the theme and the keyboard.

import { ask } from "./dialogs.js";
import { h, iconButton, put } from "./dom.js";
import { currentRoute, go } from "./route.js";
import { sessionView } from "./session.js";
import { sidebar } from "./sidebar.js";
import { chooseView, emptyView, failureView } from "./welcome.js";

const KEYS = [
  ["/", "Filter or search"],
  ["j k", "Next or previous session"],
  ["n p", "Next or previous message"],
  ["o", "Open or close the message's folds"],
  ["e", "Go to the end"],
  ["1 2 3", "Transcript, model's history, events"],
  ["f", "Fork"],
  ["r", "Rename"],
  ["d", "Show or hide the details"],
  ["t", "Light or dark"],
  ["?", "These keys"],
];

const root = document.documentElement;
const stage = h(".content");
let session = null;
let empty = null;

function switchTheme() {
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("turnlog-theme", (root.dataset.theme = dark ? "light" : "dark"));
}

function showKeys() {
  const line = ([keys, meaning]) => [h("dt", keys.split(" ").map((key) => h("kbd", key))), h("dd", meaning)];
  ask("Keys", h("dl.keys", KEYS.map(line)));
}

const sessions = sidebar({
  tools: [iconButton("theme", "Light or dark (t)", switchTheme), iconButton("help", "Keys (?)", showKeys)],
  onList(rows) {
    const was = empty;
    empty = rows.length === 0;
    if (session || was === empty) return;
    if (empty) show();
    else go({ id: rows[0].id }, { replace: true });
  },
  onRefused(error) {
    session?.close();
    put(document.body, failureView(error));
  },
});

function show() {
  const { id } = currentRoute();
  document.body.classList.remove("show-sidebar");
  sessions.select(id);
  if (id == null || id !== session?.id) {
    session?.close();
    session = id == null ? null : sessionView(id);
    document.title = "turnlog";
    put(stage, session?.element ?? (empty != null && (empty ? emptyView() : chooseView())));
  }
  session?.load();
}

const COMMANDS = {
  "/": sessions.focus,
  j: () => sessions.step(1),
  k: () => sessions.step(-1),
  d: () => document.body.classList.toggle("flip-details"),
  t: switchTheme,
  "?": showKeys,
};

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog")) return;
  if (event.target.matches("select, input:not([type=range], [type=checkbox])")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  const command = COMMANDS[event.key] ?? session?.commands[event.key];
  if (!command) return;
  event.preventDefault();
  command();
});
addEventListener("hashchange", show);

root.dataset.theme = localStorage.getItem("turnlog-theme") ?? "";
put(document.body, sessions.element, stage);
show();
