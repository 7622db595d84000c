// The transcript. Messages come finished from the server; only the reply in flight is put together here.

import { coalesced, sleep } from "./api.js";
import { put } from "./dom.js";
import { transcriptEnv } from "./env.js";
import { annotated, isRewound, transcriptRows } from "./rows.js";
import { scroller } from "./scroller.js";
import { streamView } from "./stream.js";
import { FIRST_SHOWN } from "./text.js";

const ENDS_A_STREAM = /^(?:assistant\/message|step\/|turn\/|history\/rewind)/;
const MOST_KEPT = 600;
const RESTYLE_MS = 200;
const LONGEST_REST_MS = 3000;

export async function transcriptPane(visit, firstTail) {
  const { route } = visit;
  const env = transcriptEnv(visit, firstTail);
  const page = async (query) => annotated(await visit.page(query));
  let tail = annotated(firstTail);
  const around = (seq) => page({ around: seq, messages: 80 });
  let shown = await firstPage();
  let unseen = [];
  let reply = replyAfter(tail);
  let lastRewind = -1;
  let replaced = 0;
  let frame = null;

  const hasLater = () => shown.stop < tail.stop;
  const list = scroller("transcript", {
    hasOlder: () => shown.nextBefore != null,
    hasLater,
    loadOlder: () => change(page({ before: shown.nextBefore }), (older) => (meets(older, shown) ? joined(older, shown) : shown)),
    loadLater: () => change(around(shown.stop), (newer) => (meets(shown, newer) ? joined(shown, newer) : shown)),
    loadStart: () => change(around(0)),
    loadEnd: () => change(page()),
  });
  const stream = streamView(env);
  put(list.foot, stream.element);

  /** Return the page with the reader's place, or with the route's message. A rewound one turns "Show rewound" on. */
  async function firstPage() {
    if (visit.place) return visit.place.length > 0 ? around(visit.place[0].seq) : tail;
    if (route.seq == null) return tail;
    const found = route.seq < (tail.nextBefore ?? 0) ? await around(route.seq) : tail;
    if (visit.rewound || !isRewound(found, route.seq)) return found;
    visit.rewound = true;
    return around(route.seq);
  }

  /** Show a page that is on its way: joined to what is shown by `join`, or else in its place. */
  async function change(coming, join = null) {
    const asked = join ? replaced : ++replaced;
    const arrived = await coming;
    if (asked !== replaced) return;
    shown = join?.(arrived) ?? arrived;
    // The tail may have moved on meanwhile. One from before a rewind would bring back what that undid.
    if (shown.stop < tail.stop && tail.asOfSeq >= lastRewind && meets(shown, tail)) shown = joined(shown, tail);
    draw();
  }

  function draw() {
    drawStream();
    list.draw(transcriptRows(shown, env), { empty: "No messages yet." });
  }

  function drawStream() {
    stream.show(hasLater() ? [] : [...reply.blocks.values()]);
  }

  // Chunks show at once as plain text, and the server's Markdown for them follows.
  const restyle = coalesced(async () => {
    const start = performance.now();
    const { stream: blocks } = await visit.get("stream").catch(() => ({ stream: [] })); // The feed reports an outage.
    reply.style(blocks);
    drawStream();
    // Each answer parses the whole reply, so a long one in many windows must not keep the server busy.
    await sleep(Math.min(4 * (performance.now() - start), LONGEST_REST_MS));
  }, RESTYLE_MS);

  function noteRewinds(events) {
    for (const { type, seq } of events) if (type === "history/rewind") lastRewind = Math.max(lastRewind, seq);
  }

  draw();
  return {
    ...list,
    onEvents(events) {
      noteRewinds(events);
      for (const event of events) {
        if (event.seq <= tail.asOfSeq) continue;
        unseen.push(event);
        reply.add(event);
      }
      const isStyled = ({ type, data }) => type === "assistant/chunk" && reply.wantsStyle(data.index);
      if (!hasLater() && events.some(isStyled)) restyle();
      frame ??= requestAnimationFrame(() => {
        frame = null;
        drawStream();
      });
    },
    async onTail(arrived) {
      const newer = annotated(arrived);
      const hasNewSubAgent = subAgentsIn(newer) !== subAgentsIn(tail);
      noteRewinds(newer.marks);
      const wasAtEnd = !hasLater();
      const [anchor] = list.place();
      if (lastRewind > shown.asOfSeq) {
        // A rewind can hide or bring back any row, so all that the reader sees is read again.
        await change(anchor ? around(anchor.seq) : page());
      }
      if (wasAtEnd && newer.nextBefore > shown.stop) {
        // After a burst, a reader who has scrolled up keeps their rows, and the rest loads as they come to it.
        const gap = page({ before: newer.nextBefore, messages: 200 });
        await change(gap, (older) => (meets(shown, older) ? joined(shown, older) : list.pinned() ? older : shown));
      }
      tail = newer;
      if (meets(shown, tail)) shown = joined(shown, tail);
      unseen = unseen.filter((event) => event.seq > tail.asOfSeq);
      reply = replyAfter(tail);
      unseen.forEach(reply.add);
      if (shown.messages.length > MOST_KEPT && list.pinned()) shown = lastOf(shown, MOST_KEPT / 2);
      draw();
      return hasNewSubAgent;
    },
  };
}

/** Track the blocks of the reply that was streaming at the end of page `tail`. `add` takes the later events. */
function replyAfter(tail) {
  const blocks = new Map(tail.stream.map((block) => [block.index, { ...block, styled: block }]));
  let ended = false;
  function add({ type, data }) {
    ended ||= ENDS_A_STREAM.test(type);
    if (ended || type !== "assistant/chunk") return;
    if (!blocks.has(data.index)) blocks.set(data.index, { ...data, text: "" });
    blocks.get(data.index).text += data.delta;
  }
  function style(styledBlocks) {
    for (const styled of styledBlocks) if (blocks.has(styled.index)) blocks.get(styled.index).styled = styled;
  }
  const wantsStyle = (index) => blocks.get(index)?.kind === "text" && blocks.get(index).text.length <= FIRST_SHOWN;
  return { blocks, add, style, wantsStyle };
}

const subAgentsIn = ({ marks }) => marks.flatMap(({ display }) => display?.blocks.flatMap((block) => block?.subAgents ?? []) ?? []).join();

function lastOf(page, count) {
  const nextBefore = Math.min(...page.messages.slice(-count).map(({ seq }) => seq));
  const kept = ({ seq }) => seq >= nextBefore;
  return { ...page, messages: page.messages.filter(kept), marks: page.marks.filter(kept), nextBefore };
}

/** Return whether the page `newer` carries on from `older` with no gap. */
const meets = (older, newer) => (newer.nextBefore ?? 0) <= older.stop && older.stop <= newer.stop;

/** Join two pages. Where they overlap the newer one counts. `asOfSeq` says up to where both know of every rewind. */
function joined(older, newer) {
  const from = Math.max(newer.nextBefore ?? 0, older.nextBefore ?? 0);
  const join = (name) => [...older[name].filter(({ seq }) => seq < from), ...newer[name].filter(({ seq }) => seq >= from)];
  const asOfSeq = Math.min(older.asOfSeq, newer.asOfSeq);
  return { messages: join("messages"), marks: join("marks"), nextBefore: older.nextBefore, stop: newer.stop, asOfSeq };
}
