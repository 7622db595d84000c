// The pane that lists a session's raw events.

import { fold, h } from "./dom.js";
import { clock, oneLine } from "./format.js";
import { scroller } from "./scroller.js";
import { jsonView } from "./text.js";

const MOST_KEPT = 3000;
const SPAN = 500;
const SCREENFUL = 60;

export async function eventsPane(visit, tail) {
  const read = (before) => visit.get("events", { before, chunks: visit.chunks });
  let { events, nextBefore } = await read(tail.stop);
  let stop = null; // After a jump to the start, this is the seq at which the events shown end.
  let end = tail.stop;

  const list = scroller("events", {
    hasOlder: () => nextBefore != null,
    hasLater: () => stop != null,
    async loadOlder() {
      const before = nextBefore;
      const older = await read(before);
      if (before !== nextBefore) return;
      events = older.events.concat(events);
      nextBefore = older.nextBefore;
      draw();
    },
    loadStart: () => loadFrom(0, []),
    loadLater: () => loadFrom(stop, events),
    async loadEnd() {
      await loadFrom(Math.max(end - SPAN, 0), [], Math.max(end - SPAN, 0) || null);
      while (stop != null) await loadFrom(stop, events);
    },
  });

  /** Show `kept` and then the events from seq `start` on: a screenful, or more. The API pages only backwards. */
  async function loadFrom(start, kept, older = start === 0 ? null : nextBefore) {
    let [found, reached] = [[], start];
    while (found.length < SCREENFUL && reached < end) {
      const [from, to] = [reached, Math.min(reached + SPAN, end)];
      let span = [];
      for (let before = to; before > from; ) {
        const page = await visit.get("events", { before, chunks: visit.chunks, limit: SPAN });
        span = page.events.filter(({ seq }) => seq >= from).concat(span);
        before = page.nextBefore ?? 0;
      }
      [found, reached] = [found.concat(span), to];
    }
    if (kept.length > 0 && kept !== events) return;
    [events, nextBefore, stop] = [kept.concat(found), older, reached < end ? reached : null];
    draw();
  }

  function draw() {
    list.draw(events.map((event) => ({ key: event.seq, render: () => row(event) })), { empty: "No events yet." });
  }

  function row(event) {
    const { seq, time, type, data } = event;
    const summary = [
      h("span.seq", `${seq}`),
      h("time", clock(time)),
      h("b", { "data-family": type.split("/")[0] }, type),
      h("span.peek", oneLine(JSON.stringify(data))),
    ];
    const element = fold(".event", summary, () => jsonView(event), visit.env.opened, `event.${seq}`);
    element.dataset.seq = seq;
    return Object.assign(element, { tabIndex: -1 });
  }

  draw();
  return {
    ...list,
    onEvents(arrived) {
      end = arrived.at(-1).seq + 1;
      if (stop != null) return;
      events = events.concat(arrived.filter(({ type }) => visit.chunks || type !== "assistant/chunk"));
      if (events.length > MOST_KEPT && list.pinned()) {
        events = events.slice(-MOST_KEPT / 2);
        nextBefore = events[0].seq;
      }
      draw();
    },
  };
}
