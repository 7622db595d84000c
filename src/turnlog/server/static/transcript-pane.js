// The transcript. Messages come finished from the server; only the reply in flight is put together here.

import { complain } from "./dialogs.js";
import { h, put } from "./dom.js";
import { streamView, transcriptRows } from "./rows.js";
import { scroller } from "./scroller.js";

const ENDS_A_STREAM = /^(?:assistant\/message|step\/|turn\/|history\/rewind)/;

export async function transcriptPane(visit, tail) {
  const { env, route } = visit;
  const page = (query) => visit.get("page", { rewound: visit.rewound, ...query });
  let shown = tail;
  let unseen = [];
  let frame = null;

  if (route.seq != null && route.seq < (tail.nextBefore ?? 0)) shown = await page({ around: route.seq });
  const undone = ({ type, seq, data }) => type === "history/rewind" && data.before <= route.seq && route.seq < seq;
  if (route.seq != null && !visit.rewound && [...shown.marks, ...tail.marks].some(undone)) {
    visit.rewound = true;
    shown = await page({ around: route.seq });
  }
  let detached = shown.stop < tail.stop;

  const list = scroller("transcript", {
    hasOlder: () => shown.nextBefore != null,
    async loadOlder() {
      const older = await page({ before: shown.nextBefore });
      if (older.stop !== shown.nextBefore) return;
      shown = joined(older, shown);
      draw(true);
    },
    detached: () => detached,
    latest: visit.latest,
  });

  function draw(above = false) {
    list.draw(transcriptRows(shown, env), { above, empty: "No messages yet." });
    drawFoot();
  }

  function drawFoot() {
    const later = () => loadLater().catch(complain);
    if (detached) return put(list.foot, h("button.more", { type: "button", onclick: later }, "Load later messages"));
    const blocks = new Map(tail.stream.map((block) => [block.index, { ...block }]));
    for (const { type, data } of unseen) {
      if (ENDS_A_STREAM.test(type)) break;
      if (type !== "assistant/chunk") continue;
      if (!blocks.has(data.index)) blocks.set(data.index, { ...data, text: "" });
      blocks.get(data.index).text += data.delta;
    }
    put(list.foot, blocks.size > 0 && streamView([...blocks.values()], env));
  }

  async function loadLater() {
    const later = await page({ around: shown.stop, messages: 100 });
    await extend(later);
    detached = shown.stop < tail.stop;
    draw();
  }

  /** Add a newer page. If it does not join on to what is shown, or rewinds it, it takes its place. */
  async function extend(newer) {
    if (newer.nextBefore > shown.stop) newer = joined(await page({ before: newer.nextBefore, messages: 200 }), newer);
    if (newer.stop <= shown.stop) return;
    const rewinds = newer.marks.some(({ type, seq }) => type === "history/rewind" && seq >= shown.stop);
    shown = newer.nextBefore > shown.stop || (rewinds && !visit.rewound) ? newer : joined(shown, newer);
  }

  draw();
  return {
    ...list,
    onEvents(events) {
      unseen = unseen.concat(events.filter((event) => event.seq > tail.asOfSeq));
      frame ??= requestAnimationFrame(() => {
        frame = null;
        drawFoot();
      });
    },
    async onTail(newer) {
      if (!detached) await extend(newer);
      tail = newer;
      unseen = unseen.filter((event) => event.seq > tail.asOfSeq);
      draw();
    },
  };
}

function joined(older, newer) {
  const join = (name) => older[name].concat(newer[name].filter((item) => item.seq >= older.stop));
  return { messages: join("messages"), marks: join("marks"), nextBefore: older.nextBefore, stop: newer.stop };
}
