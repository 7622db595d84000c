// The history as the model sees it: edits applied, envelopes in place, and nothing rendered as Markdown.

import { badge, blockView } from "./blocks.js";
import { h, put } from "./dom.js";
import { counted, short } from "./format.js";
import { scroller } from "./scroller.js";
import { clipped, plain } from "./text.js";

export async function historyPane(visit, tail) {
  const { env } = visit;
  let shown = await visit.get("history");
  let seenTo = tail.asOfSeq;

  const list = scroller("history", {
    hasOlder: () => shown.start > 0,
    async loadOlder(messages = 50) {
      const newer = shown;
      const older = await visit.get("history", { stop: newer.start, at: newer.asOfSeq, messages });
      if (shown !== newer) return;
      shown = { ...older, messages: older.messages.concat(newer.messages), tokens: older.tokens.concat(newer.tokens) };
      draw();
    },
    async loadStart() {
      while (shown.start > 0) await this.loadOlder(1000);
    },
  });

  function draw() {
    const rows = shown.messages.map((message, n) => {
      const position = shown.start + n;
      return { key: position, version: message.seq, render: () => entry(message, position, shown.tokens[n]) };
    });
    list.draw(rows, { empty: "The history is empty." });
    put(list.foot, h("p.nothing", `The model's history is ${counted(shown.total, "message")} long.`));
  }

  function entry({ role, content, seq, interrupted }, position, tokens) {
    const link = h("a.seq", { href: env.link(seq), title: "Show in the transcript" }, `#${seq}`);
    const header = h(
      "header",
      h("small", `${position + 1}`),
      h("b", role),
      interrupted && badge("warn", "Interrupted"),
      h("span.facts", h("small", `about ${short(tokens)} tokens`), link),
    );
    const blocks = content.map((block, n) => exactly(block, `history.${position}.${n}`));
    return h(`article.entry.${role}`, { "data-seq": seq, tabindex: -1 }, header, blocks);
  }

  function exactly(block, key) {
    if (block.type === "text") return clipped(block.text, plain, 2000);
    if (block.type === "tool-call") {
      return h(".part", h("h5", `Call ${block.name}`, h("small", block.id)), clipped(block.arguments, plain, 2000));
    }
    if (block.type !== "tool-result") return blockView(block, null, env, key);
    const inner = block.content.map((each, n) => exactly(each, `${key}.${n}`));
    return h(".part", h("h5", block.isError ? "Error" : "Result", h("small", block.toolCallId)), inner);
  }

  draw();
  return {
    ...list,
    async onTail({ asOfSeq }) {
      if (asOfSeq <= seenTo) return;
      const messages = list.pinned() ? null : Math.min(shown.messages.length + 20, 1000);
      shown = await visit.get("history", { messages });
      seenTo = asOfSeq;
      draw();
    },
  };
}
