// A transcript's rows: the server's messages and marks, side by side in the order of their seqs.
// Besides what tools.js needs, `env` gives `link(seq)`. It may give `forkButton`, `requestButton` and `versionSwitch`.

import { badge, sourcesView } from "./blocks.js";
import { fold, h } from "./dom.js";
import { clock, dateTime, oneLine, short, totalTokens } from "./format.js";
import { compactionNotice, errorOf, noReplyNotice, NOTICES } from "./notices.js";
import { plain } from "./text.js";
import { loneBlockView, toolView } from "./tools.js";

const SPEAKERS = { user: "User", assistant: "Assistant", system: "System", context: "Context", steering: "Steering" };
const STAGES = { "tool/call": "started", "tool/deferred": "deferred", "tool/result": "finished" };
const FAILED_BY_ITSELF = ["completed", "error"];

export const isRewound = (page, seq) => page.rewound.some(([start, stop]) => start <= seq && seq < stop);

/** Return `page` with what it says of each seq moved onto that mark, so that pages can be joined and cut. */
export function annotated(page) {
  const marks = page.marks.map((mark) => ({ ...mark, display: page.display?.[mark.seq], rewound: isRewound(page, mark.seq) }));
  return { ...page, marks };
}

export function transcriptRows({ messages, marks }, env) {
  const messageAt = new Map(messages.map((message) => [message.seq, message]));
  const positionOf = new Map(marks.map((mark, n) => [mark, n]));
  const waiting = new Map();
  const rows = [];
  let attempt = null; // The mark at which the call to the model began, until it has a reply.

  /** Return the mark that follows `mark`, passing over the edges of steps. */
  function after(mark) {
    let n = positionOf.get(mark) + 1;
    while (marks[n]?.type.startsWith("step/")) n++;
    return marks[n];
  }

  /** Return the seq through which to fork from a message: its results, and the end of the turn if that comes next. */
  function forkPoint(mark, tools) {
    const last = tools.reduce((latest, tool) => (tool?.finished?.seq > latest.seq ? tool.finished : latest), mark);
    return after(last)?.type === "turn/end" ? after(last).seq : last.seq;
  }

  for (const mark of marks) {
    const { seq, type, data, display } = mark;
    const message = messageAt.get(seq);
    const add = (render, state = () => null) => rows.push({ mark, render, state });
    if (type.startsWith("step/")) {
      const [began, next] = [attempt, after(mark)];
      // A step that was stopped, cut off or forked did not fail, and the turn's own notice says what happened.
      const wasEnded = next?.type === "turn/end" && !FAILED_BY_ITSELF.includes(next.data.reason.kind);
      const isEcho = began?.type === "step/retry" && marks[positionOf.get(mark) - 1] === began;
      if (type === "step/retry" || (type === "step/end" && began && !wasEnded && !isEcho)) add(() => noReplyNotice(mark, began, next, env), () => next?.seq);
      attempt = type === "step/end" ? null : mark;
      continue;
    }
    if (type === "assistant/message" || type === "history/rewind" || STAGES[type]) attempt = null;
    const earlier = data.replaces != null && waiting.get(data.callId)?.find((each) => each.finished?.seq === data.replaces);
    if (earlier) {
      // A call whose outcome was unknown is run again, and that run gets a card of its own.
      const again = { ...earlier, started: mark, finished: null, result: null };
      waiting.get(data.callId).push(again);
      add(() => h("article.message.assistant", toolView(again, env, `${seq}`)), () => again.finished?.seq);
    } else if (STAGES[type]) {
      // A call that still stands does not take the result of a run that was rewound.
      const tool = waiting.get(data.callId)?.find((each) => !each.result && (each.asked.rewound || !mark.rewound));
      const news = { [STAGES[type]]: mark, ...(message && { result: message.content[0] }) };
      if (tool) Object.assign(tool, news);
      else if (message) add(() => h("article.message.assistant", toolView(news, env, `${seq}`)));
    } else if (message?.content.length === 1 && display?.blocks[0]?.label === "compaction") {
      add(() => compactionNotice(mark, env));
    } else if (message) {
      const tools = message.content.map(
        (call, block) => (call.type === "tool-call" ? { call, block, asked: mark, display: display?.blocks[block] } : null),
      );
      for (const [id, same] of Map.groupBy(tools.filter(Boolean), (tool) => tool.call.id)) waiting.set(id, same);
      const stages = () => tools.map((tool) => tool && [tool.display?.subAgents, Object.keys(tool).length]);
      add(
        () => messageView(message, mark, tools, forkPoint(mark, tools), env),
        () => [stages(), display?.versions, forkPoint(mark, tools)],
      );
    } else if (NOTICES[type] && !saysNothing(mark, after(mark))) {
      add(() => NOTICES[type](mark, env));
    }
  }
  return rows.map(({ mark: { seq, rewound }, render, state }) => ({
    key: seq,
    version: JSON.stringify([rewound, state()]),
    render() {
      const element = Object.assign(render(), { id: `seq-${seq}`, tabIndex: -1 });
      element.dataset.seq = seq;
      element.classList.toggle("rewound", rewound);
      return element;
    },
  }));
}

/** Return whether a mark's notice would add nothing, given the mark after it. */
function saysNothing({ type, data }, next) {
  if (type === "turn/end") return data.reason.kind === "completed";
  if (type === "turn/start") return next?.type === "history/rewind"; // Its prompt was edited.
  return data.message != null && next?.type === "turn/end" && errorOf(next.data.reason) === data.message;
}

function messageView(message, { seq, time, type, data, display }, tools, forkAt, env) {
  const kind = type.split("/")[0];
  const source = data.source?.kind ?? "user";
  const aside = kind === "system" || kind === "context" || (kind === "user" && source !== "user");
  // The envelope is for the model; the history shows it.
  const isEnvelope = (n) => (kind === "context" || kind === "steering") && (n === 0 || n === message.content.length - 1);
  const content = [...message.content.entries()].filter(([n]) => !isEnvelope(n));
  const wrap = aside ? plain : (text) => h("p.said", text);
  const body = () =>
    content.map(([n, block]) =>
      tools[n] ? toolView(tools[n], env, `${seq}.${n}`) : loneBlockView(block, display?.blocks[n], env, `${seq}.${n}`, wrap),
    );
  const name = [h("b", SPEAKERS[kind]), source !== "user" && badge("still", source)];
  const versions = display?.versions && env.versionSwitch?.(seq, display.versions);
  const link = h("a.seq", { href: env.link(seq), title: "Link to this message" }, `#${seq}`);
  if (aside) {
    const text = content.find(([, block]) => block.type === "text")?.[1].text ?? "";
    const peek = h("span.peek", oneLine(text).replace(/\x1b\[[\d;]*m/g, ""));
    return h("article.message.aside", fold("", [name, peek], body, env.opened, `${seq}`), h("span.facts", versions, link));
  }
  const tokens = totalTokens(data.usage);
  const header = h(
    "header",
    name,
    versions,
    data.model && h("small", data.model),
    message.interrupted && badge("warn", "Interrupted"),
    h(
      "span.facts",
      h("span.hover", kind === "assistant" && env.requestButton?.(seq), env.forkButton?.(forkAt)),
      tokens > 0 && h("small", `${short(tokens)} tokens`),
      h("time", { title: dateTime(time) }, clock(time)),
      link,
    ),
  );
  return h(`article.message.${kind}`, header, body(), display?.sources && sourcesView(display.sources, env, `${seq}.sources`));
}
