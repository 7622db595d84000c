// The live list of sessions with its filters, and the links to the other pages.

import { newSession, onChange } from "./actions.js";
import { apiUrl, poll, request } from "./api.js";
import { caller, may } from "./caller.js";
import { h, icon, iconButton, put, reconcile } from "./dom.js";
import { parseFilter } from "./filters.js";
import { ago, dateTime, short, totalTokens } from "./format.js";
import { messageSearch } from "./hits.js";
import { href } from "./route.js";
import { statusView } from "./toolbar.js";

const STATUSES = ["running", "queued", "idle", "interrupted", "suspended"];
const FIRST_ROWS = 50;
const LARGEST_PAGE = 1000;
const LIST_POLL_MS = 1000;
const COUNT_POLL_MS = 3000;
const MOST_COUNTED = 9;
const TYPING_MS = 120;

/** The list is kept up to date until `signal` aborts. `onList(rows)` hears of each reading of it that had no filter. */
export function sidebar(signal, { tools, onList }) {
  let rows = [];
  let more = false;
  let wanted = FIRST_ROWS;
  let selected = {};
  let reading = new AbortController();
  let typing;

  const box = h("input", {
    type: "search",
    placeholder: "Filter or search",
    title: 'Typing filters by title, id, tag:NAME and label:NAME="VALUE". Enter searches the messages.',
    "aria-label": "Filter or search",
    oninput: () => {
      hits.reset();
      clearTimeout(typing);
      typing = setTimeout(refilter, TYPING_MS);
    },
  });
  const onchange = () => {
    if (hits.searched()) hits.search();
    refilter();
  };
  const choices = [h("option", { value: "" }, "Any status"), STATUSES.map((name) => h("option", name))];
  const status = h("select", { "aria-label": "Status", onchange }, choices);
  const hits = messageSearch(filter);
  const list = h("nav.sessions", { "aria-label": "Sessions" });
  const end = h(".end");
  const waiting = h("span.count");
  const pages = {
    work: h("a", { href: href({ page: "work" }) }, icon("inbox"), "Work", waiting),
    usage: h("a", { href: href({ page: "usage" }), hidden: true }, icon("chart"), "Usage"),
  };
  const start = Object.assign(iconButton("plus", "Start a session (c)", newSession), { hidden: true });
  const readOnly = h("span.badge", { hidden: true, title: "You can look at these sessions, but not change them." }, "Read-only");
  const onsubmit = (event) => {
    event.preventDefault();
    hits.search();
  };
  const onscroll = ({ target }) => target.scrollHeight - target.scrollTop - target.clientHeight < 400 && grow();
  const element = h(
    "aside.sidebar",
    h("header", h("img", { src: "static/logo.svg", alt: "" }), h("b", "turnlog"), readOnly, start, tools),
    h("nav.pages", { "aria-label": "Pages" }, Object.values(pages)),
    h("form.search", { role: "search", onsubmit }, icon("search"), box, h("kbd", "/")),
    h(".found", { onscroll }, hits.element, h("h2", "Sessions", status), list, end),
  );

  function filter() {
    const { text, words, label, tag } = parseFilter(box.value);
    return { text, words, query: { label, tag, status: status.value || null } };
  }

  function grow() {
    if (!more || wanted > rows.length) return;
    wanted *= 2;
    refresh();
  }

  function refilter() {
    reading.abort();
    wanted = FIRST_ROWS;
    refresh();
  }

  async function read() {
    const options = { signal: AbortSignal.any([signal, (reading = new AbortController()).signal]) };
    const { words, query } = filter();
    const get = (asked) => request(apiUrl("sessions", { ...query, ...asked }), options);
    const isFiltered = Boolean(box.value.trim() || status.value);
    try {
      // The session whose id was typed comes first, and without waiting for the walk through the list.
      const exact = words ? (await get({ id: words })).sessions : [];
      const found = new Map(exact.map((row) => [row.id, row]));
      let cursor = null;
      do {
        const limit = Math.min(wanted - found.size, LARGEST_PAGE);
        const page = await get({ q: words || null, limit, cursor });
        for (const row of page.sessions) found.set(row.id, row);
        cursor = page.nextCursor;
        if (words && cursor != null && found.size >= rows.length) show([...found.values()], "Looking through older sessions…");
      } while (cursor != null && found.size < wanted);
      more = cursor != null;
      show([...found.values()], found.size === 0 && (isFiltered ? "No session matches." : "No sessions yet."));
      if (!isFiltered) onList(rows);
    } catch (error) {
      if (error.status) show(error.status === 400 ? [] : rows, error.message);
    }
  }

  function show(found, note) {
    const isFirst = list.children.length === 0;
    rows = box.value ? found : steadied(found, rows);
    const version = (row) => JSON.stringify([row.values.title, row.status, row.tags, row.values.usage, ago(row.updatedAt)]);
    reconcile(list, rows.map((row) => ({ key: row.id, version: version(row), render: () => rowView(row) })));
    put(end, note);
    markSelected(isFirst);
  }

  function markSelected(reveal) {
    for (const [n, link] of [...list.children].entries()) link.ariaCurrent = rows[n].id === selected.id ? "page" : null;
    for (const [name, link] of Object.entries(pages)) link.ariaCurrent = name === selected.page ? "page" : null;
    if (reveal && !hits.searched()) list.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
  }

  async function countApprovals() {
    const page = await request(apiUrl("approvals", { limit: MOST_COUNTED }), { signal }).catch(() => null);
    if (!page) return; // The list says what is wrong.
    const count = `${page.approvals.length}${page.nextCursor == null ? "" : "+"}`;
    Object.assign(waiting, { textContent: count === "0" ? "" : count, title: `${count} waiting for approval` });
  }

  const refresh = poll(read, LIST_POLL_MS, signal);
  onChange(refresh, signal);
  onChange(poll(countApprovals, COUNT_POLL_MS, signal), signal);

  function open() {
    if (!element.checkVisibility()) document.body.classList.add("show-sidebar");
  }

  return {
    element,
    focus() {
      open();
      box.select();
    },
    filterBy(term) {
      open();
      box.value = term;
      hits.reset();
      refilter();
    },
    select(route) {
      selected = route;
      markSelected(true);
    },
    showAccess() {
      start.hidden = !may("submit");
      readOnly.hidden = caller.actions.length > 0;
      pages.usage.hidden = !caller.internals;
    },
    step(by) {
      const links = [...list.children];
      links[links.findIndex((link) => link.ariaCurrent) + by]?.click();
    },
  };
}

/** Running sessions overtake each other with every event. Keep them in their order, so that they can be clicked. */
function steadied(found, before) {
  const isRunning = ({ status }) => status === "running";
  const places = new Map(before.filter(isRunning).map(({ id }, n) => [id, n]));
  const keepsRunning = (row) => isRunning(row) && places.has(row.id);
  const running = found.filter(keepsRunning).sort((a, b) => places.get(a.id) - places.get(b.id));
  return found.map((row) => (keepsRunning(row) ? running.shift() : row));
}

function rowView({ id, header, status, tags, updatedAt, values }) {
  const tokens = totalTokens(values.usage?.own);
  return h(
    "a.row",
    { href: href({ id }), title: id },
    h("b", header.parentSession != null && icon("fork"), values.title ?? id),
    h(
      "span.facts",
      statusView(status),
      h("time", { title: dateTime(updatedAt) }, ago(updatedAt)),
      tokens > 0 && h("span.tokens", `${short(tokens)} tokens`),
    ),
    tags.length > 0 && h("span.tags", tags.map((tag) => h("span.badge", tag))),
  );
}
