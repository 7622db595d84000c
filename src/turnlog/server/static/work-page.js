// The page of all sessions' work: the approval queue, and the prompts that are queued, retrying or have failed.

import { onChange } from "./actions.js";
import { apiUrl, poll, request } from "./api.js";
import { approvalCard } from "./approvals.js";
import { h, put, reconcile } from "./dom.js";
import { ago, dateTime } from "./format.js";
import { href } from "./route.js";
import { menuButton } from "./welcome.js";
import { stateBadge, stateWords } from "./work-states.js";

const PAGE = 20;
const MOST_ROWS = 1000;
const POLL_MS = 1500;

export function workPage() {
  const closed = new AbortController();
  const { signal } = closed;
  const sections = [
    approvalQueue(signal),
    promptList("failed", "Failed", "No session's last prompt has failed.", signal),
    promptList("retrying", "Retrying", "Nothing is being tried again.", signal),
    promptList("queued", "Queued and running", "Nothing waits for a worker.", signal),
  ];
  document.title = "Work · turnlog";
  const element = h("main.page", h("header", menuButton(), h("h1", "Work")), h(".body", h(".sheet", sections)));
  return { element, close: () => closed.abort() };
}

/** Return a section that keeps itself up to date. `read(limit)` gives its `rows`, their `count`, and if there are `more`. */
function liveSection(title, nothing, read, signal) {
  let limit = PAGE;
  const [count, list, end] = [h("span.count"), h(".cards"), h(".end")];
  const grow = () => {
    limit = Math.min(limit * 2, MOST_ROWS);
    refresh();
  };
  const moreButton = h("button.more", { type: "button", hidden: true, onclick: grow }, "Show more");
  async function draw() {
    try {
      const found = await read(limit);
      reconcile(list, found.rows);
      put(count, found.count > 0 && `${found.count}${found.more ? "+" : ""}`);
      put(end, found.rows.length === 0 && nothing);
      moreButton.hidden = !found.more || limit === MOST_ROWS;
    } catch (error) {
      put(end, error.message);
    }
  }
  const refresh = poll(draw, POLL_MS, signal);
  onChange(refresh, signal);
  return h("section", { "aria-label": title }, h("h2", title, count), list, end, moreButton);
}

function approvalQueue(signal) {
  // A call keeps its place once it is decided. If the cards moved, a click could approve one that nobody had read.
  const cards = new Map();

  function settle(card, verdict, tone) {
    const footer = card.querySelector("footer");
    card.classList.add("settled");
    footer.style.minHeight = `${footer.offsetHeight}px`;
    put(footer, h(`span.badge.${tone}`, verdict));
  }

  function newCard(approval) {
    const onDecided = (verdict) => settle(card, verdict, verdict === "Refused" ? "bad" : "good");
    const card = approvalCard(approval, { heading: sessionLink(approval.sessionId, signal), onDecided });
    return card;
  }

  async function read(limit) {
    const approvals = [];
    let cursor = null;
    do {
      const page = await request(apiUrl("approvals", { limit: limit - approvals.length, cursor }), { signal });
      approvals.push(...page.approvals);
      cursor = page.nextCursor;
    } while (cursor != null && approvals.length < limit);

    const waiting = new Map(approvals.map((each) => [`${each.key} ${each.sessionId}`, each]));
    for (const [key, each] of waiting) if (!cards.has(key)) cards.set(key, newCard(each));
    // A call that is not on a partial page may still be waiting, further down the queue.
    for (const [key, card] of cursor == null ? cards : []) {
      if (!waiting.has(key) && !card.matches(".settled")) settle(card, "No longer waiting", "still");
    }
    const rows = [...cards].map(([key, card]) => ({ key, render: () => card }));
    return { rows, count: waiting.size, more: cursor != null };
  }

  return liveSection("Waiting for approval", "No call waits for a decision.", read, signal);
}

function promptList(group, title, nothing, signal) {
  async function read(limit) {
    const { work, more } = await request(apiUrl("work", { group, limit }), { signal });
    const version = (each) => JSON.stringify([each, stateWords(each.prompt), ago(each.updatedAt)]);
    const rows = work.map((each) => ({ key: each.sessionId, version: version(each), render: () => promptRow(each) }));
    return { rows, count: rows.length, more };
  }
  return liveSection(title, nothing, read, signal);
}

function promptRow({ sessionId, title, updatedAt, prompt }) {
  return h(
    "a.job",
    { href: href({ id: sessionId }), title: sessionId },
    stateBadge(prompt.state),
    h("span.words", h("b", title ?? prompt.text ?? sessionId), h("small", stateWords(prompt))),
    h("time", { title: dateTime(updatedAt) }, ago(updatedAt)),
  );
}

/** Return a link that shows the session's id until its title has been read. */
function sessionLink(id, signal) {
  const link = h("a.peek", { href: href({ id }), title: id }, id);
  const showTitle = ({ sessions }) => put(link, sessions[0]?.values.title ?? id);
  request(apiUrl("sessions", { id }), { signal }).then(showTitle, () => {});
  return link;
}
