// What surrounds a session's pane: its heading, its tags, the views and the slider.

import { addTag, fork, remove, removeTag, rename } from "./actions.js";
import { caller } from "./caller.js";
import { h, icon, iconButton, put, reconcile } from "./dom.js";
import { filterTerm } from "./filters.js";
import { dateTime, whole } from "./format.js";
import { currentRoute, go, href, VIEWS } from "./route.js";
import { menuButton } from "./welcome.js";

const NAMES = { transcript: "Transcript", history: "Model's history", events: "Events" };
const OPTIONS = { transcript: ["rewound", "Show rewound"], events: ["chunks", "Show chunks"] };

export const statusView = (status) => h(`span.status.${status}`, h("i"), status);

export const mayView = (view) => view !== "history" || caller.internals;

/** `options` holds the checkboxes' values, and `reload` is called when one changes. `tray` goes above the slider. */
export function toolbar(id, { options, reload, filterBy, tray }) {
  let title = null;
  const state = { status: null, stopping: false };
  const tags = h(".tags");
  const heading = h("h1");
  const status = h("span");
  const facts = h("p.facts");
  const actions = h(".actions");
  const views = h("nav.views", { "aria-label": "View" });
  const option = h("span");
  const connection = h("span.connection", { role: "status" });
  const top = h(
    "header.top",
    h(
      ".heading",
      menuButton(),
      h(".names", h(".title", heading, status), facts, tags),
      actions,
      iconButton("panel", "Details (d)", () => document.body.classList.toggle("flip-details")),
    ),
    h(".tabs", views, option, connection),
  );

  const slider = h("input", { type: "range", min: 0, max: 0, "aria-label": "As of event", oninput: slide });
  const place = h("output");
  const now = h("button", { type: "button", onclick: () => travel(null) }, "Back to now");
  const bottom = h("footer.bottom", tray, h(".travel", h("span", "As of"), slider, place, now));
  let sliding = null;

  function travel(at) {
    go({ ...currentRoute(), at, seq: null }, { replace: true });
  }

  function slide() {
    showPlace();
    sliding ??= setTimeout(() => {
      sliding = null;
      if (slider.isConnected) travel(slider.value === slider.max ? null : slider.valueAsNumber);
    }, 120);
  }

  function showPlace() {
    put(place, h("b", `#${whole(slider.valueAsNumber)}`), ` of ${whole(Number(slider.max))}`);
    // The label keeps the width of its longest text, or the slider would change size under the pointer.
    place.style.width = `${2 * whole(Number(slider.max)).length + 5}ch`;
    slider.style.setProperty("--filled", `${(100 * slider.valueAsNumber) / slider.max || 0}%`);
  }

  function drawStatus() {
    const shown = state.stopping ? "stopping" : state.status;
    if (shown && shown !== status.textContent) put(status, statusView(shown));
  }

  function tagView(tag, mayRemove) {
    const filter = h("button", { type: "button", title: "Show the sessions with this tag", onclick: () => filterBy(filterTerm("tag", tag)) }, tag);
    const removal = h("button", { type: "button", "aria-label": `Remove the tag ${tag}`, onclick: () => removeTag(id, tag) }, icon("cross"));
    return h("span.badge.busy", filter, mayRemove && removal);
  }

  return {
    top,
    bottom,
    commands: { f: () => fork(id, currentRoute().at), r: () => rename(id, title) },

    showRoute(route, { header, actions: allowed }) {
      const tab = (view) =>
        h("a", { href: href({ ...route, view, seq: null }), "aria-current": view === route.view && "page" }, NAMES[view]);
      put(views, VIEWS.filter(mayView).map(tab));
      const [name, label] = OPTIONS[route.view] ?? [];
      const onchange = (event) => {
        options[name] = event.target.checked;
        reload();
      };
      put(option, name && h("label.option", h("input", { type: "checkbox", checked: options[name], onchange }), label));
      put(facts, h("code", id), h("span", dateTime(header.createdAt)));
      const forking = route.at == null ? "Fork" : "Fork here";
      put(
        actions,
        allowed.includes("fork") &&
          h("button", { type: "button", onclick: this.commands.f, "aria-label": forking }, icon("fork"), h("span", forking)),
        allowed.includes("rename") && iconButton("edit", "Rename (r)", this.commands.r),
        allowed.includes("tag") && iconButton("tag", "Add a tag", () => addTag(id)),
        allowed.includes("delete") && iconButton("trash", "Delete", () => remove(id, title)),
      );
      now.disabled = route.at == null;
      bottom.classList.toggle("past", route.at != null);
    },

    showStatus(page) {
      state.status = page.status;
      drawStatus();
      const mayRemove = page.actions.includes("tag");
      reconcile(tags, (page.tags ?? []).map((tag) => ({ key: tag, version: mayRemove, render: () => tagView(tag, mayRemove) })));
    },

    showWork({ stopping }) {
      state.stopping = stopping;
      drawStatus();
    },

    showTitle(text) {
      title = text;
      put(heading, text ?? "Untitled session").title = text ?? "";
      document.title = `${text ?? id} · turnlog`;
    },

    showSeq(at, last) {
      const atEnd = slider.value === slider.max;
      slider.max = Math.max(last, 0);
      if (sliding == null || atEnd) slider.value = at ?? last;
      showPlace();
    },

    showConnection(words) {
      if (words !== connection.textContent) put(connection, words).dataset.state = words;
    },
  };
}
