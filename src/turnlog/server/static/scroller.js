// A list that grows at both ends: it keeps to the bottom until scrolled, and then keeps the reader's place.

import { complain } from "./dialogs.js";
import { h, icon, iconButton, reconcile } from "./dom.js";
import { markWords } from "./find.js";

const NEAR = 400;
const MOST_ANCHORS = 40;

/**
 * `source` gives `hasOlder()` and `loadOlder()`, and may give `loadStart()`. One that can stop short of the end also
 * gives `hasLater()`, `loadLater()` and `loadEnd()`.
 */
export function scroller(name, source) {
  const more = (label, load) => h("button.more", { type: "button", hidden: true, onclick: () => loadMore(load) }, label);
  const older = more("Load earlier", () => source.loadOlder());
  const later = more("Load later", () => source.loadLater());
  const rows = h(".rows");
  const foot = h("div");
  const column = h(`.column.${name}`, older, rows, later, foot);
  const box = h(".scroller", { tabindex: 0, role: "log", "aria-label": name, onscroll, onkeydown }, column);
  const latest = h("button.latest", { type: "button", hidden: true, onclick: toEnd }, icon("down"), "Latest");
  const first = iconButton("top", "Go to the start (s)", toStart);
  first.classList.add("first");
  let pinned = true;
  let loading = false;
  let lastTop = 0;

  const sizes = new ResizeObserver(() => {
    if (pinned) box.scrollTop = box.scrollHeight;
    onscroll();
  });
  sizes.observe(column);
  sizes.observe(box);
  // Opening a <details> at the bottom must not scroll it out of sight.
  rows.addEventListener("click", (event) => event.target.closest("summary, .more, .picture") && (pinned = false));

  function onscroll() {
    const below = box.scrollHeight - box.scrollTop - box.clientHeight;
    if (below < 24) pinned = !source.hasLater?.();
    else if (box.scrollTop < lastTop) pinned = false;
    lastTop = box.scrollTop;
    latest.hidden = pinned;
    first.hidden = !source.loadStart || box.scrollTop < NEAR;
    if (!box.isConnected) return;
    if (box.scrollTop < NEAR && source.hasOlder()) loadMore(() => source.loadOlder());
    else if (below < NEAR && source.hasLater?.()) loadMore(() => source.loadLater());
  }

  function onkeydown(event) {
    const jump = { Home: source.loadStart && toStart, End: toEnd }[event.key];
    if (!jump || event.shiftKey) return;
    event.preventDefault();
    jump();
  }

  async function loadMore(load) {
    if (loading) return;
    loading = true;
    await load().catch(complain);
    loading = false;
  }

  async function toStart() {
    if (source.hasOlder()) await source.loadStart?.().catch(complain);
    pinned = false;
    box.scrollTop = 0;
  }

  async function toEnd() {
    if (source.hasLater?.()) await source.loadEnd().catch(complain);
    pinned = !source.hasLater?.();
    box.scrollTop = box.scrollHeight;
  }

  /**
   * Return where the reader is: the rows in sight and then those above them, each with its distance from the top.
   * The first of these that outlives a change is kept still. A reader who follows the end has no such rows.
   */
  function place() {
    if (pinned) return [];
    const { top, bottom } = box.getBoundingClientRect();
    const all = [...rows.children];
    const at = Math.max(all.findIndex((row) => row.getBoundingClientRect().bottom > top), 0);
    const inSight = all.slice(at, at + MOST_ANCHORS).filter((row) => row.getBoundingClientRect().top < bottom);
    const above = all.slice(Math.max(at - MOST_ANCHORS, 0), at).reverse();
    return [...inSight, ...above].map((row) => ({ row, seq: Number(row.dataset.seq), top: row.getBoundingClientRect().top }));
  }

  function restore(anchors) {
    pinned = anchors.length === 0 && pinned;
    for (const { row: old, seq, top } of anchors) {
      const row = rows.contains(old) ? old : rows.querySelector(`[data-seq="${seq}"]`);
      if (row) return box.scrollBy(0, row.getBoundingClientRect().top - top);
    }
    if (pinned) box.scrollTop = box.scrollHeight;
    else if (anchors.length > 0) rowAt(anchors[0].seq)?.scrollIntoView({ block: "center" });
  }

  /** Show these rows, and keep what is in sight where it is. */
  function draw(described, { empty }) {
    const anchors = place();
    older.hidden = !source.hasOlder();
    later.hidden = !source.hasLater?.();
    const nothing = [{ key: "empty", render: () => h("p.nothing", empty) }];
    reconcile(rows, described.length || source.hasOlder() ? described : nothing);
    restore(anchors);
    lastTop = box.scrollTop;
  }

  /** Return the row for `seq`, or else the last one before it. */
  function rowAt(seq) {
    const all = [...rows.querySelectorAll("[data-seq]")];
    return rows.querySelector(`[data-seqs~="${seq}"]`) ?? all.findLast((each) => each.dataset.seq <= seq) ?? all[0];
  }

  /** Bring the row for `seq` into view, and in it the words of `query`. */
  async function reveal(seq, query = null) {
    const row = rowAt(seq);
    if (!row) return;
    pinned = false;
    rows.querySelector(".linked")?.classList.remove("linked");
    row.classList.add("linked");
    row.scrollIntoView({ block: row.offsetHeight > box.clientHeight ? "start" : "center" });
    row.focus({ preventScroll: true });
    if (query) (await markWords(row, query))?.scrollIntoView({ block: "center" });
  }

  /** Go to where a visit begins: the reader's place, the route's message, or the end. */
  function arrive({ place: anchors, route }) {
    if (anchors) restore(anchors);
    else if (route.seq == null) toEnd();
    else reveal(route.seq, route.q);
  }

  /** Move the focus to the next message or event, or to the one before. */
  function step(by) {
    const all = [...rows.querySelectorAll(":scope > [data-seq]:not(.turn)")];
    const at = all.findIndex((row) => row.contains(document.activeElement));
    const top = box.getBoundingClientRect().top;
    const row = at < 0 ? all.find((each) => each.getBoundingClientRect().bottom > top) : all[at + by];
    row?.focus({ preventScroll: true });
    row?.scrollIntoView({ block: "nearest" });
  }

  const element = h(".pane", box, first, latest);
  return { element, foot, draw, arrive, place, step, toStart, toEnd, pinned: () => pinned };
}
