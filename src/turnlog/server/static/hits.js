// The search of the sessions' messages, above the list.

import { apiUrl, request } from "./api.js";
import { h, put } from "./dom.js";
import { ago, dateTime } from "./format.js";
import { href } from "./route.js";

const PAGE = 30;
const KINDS = {
  "user/message": "Prompt",
  "assistant/message": "Reply",
  "steering/message": "Steering",
  "tool/call": "Tool call",
  "tool/result": "Tool result",
  "session/title": "Title",
};

/** `filter()` returns what to search for, as `text`, and the list's filters, as `query`. */
export function messageSearch(filter) {
  const element = h(".hits");
  let searching = new AbortController();
  let searched = false;

  /** Drop the hits, and offer to search for what is typed now. */
  function reset() {
    searching.abort();
    searched = false;
    put(element, filter().text && h("button.more", { type: "button", onclick: search }, "Search all messages ↵"));
  }

  function search() {
    const { text, query } = filter();
    if (!text) return;
    searching.abort();
    searched = true;
    const { signal } = (searching = new AbortController());
    const [list, end] = [h("div"), h(".end")];

    async function load(cursor) {
      put(end, cursor ? "Searching…" : "Searching. The first search builds the index.");
      const again = (label, from) => h("button.more", { type: "button", onclick: () => load(from) }, label);
      try {
        const url = apiUrl("search", { ...query, q: text, prefix: true, limit: PAGE, cursor });
        const { hits, nextCursor } = await request(url, { signal });
        list.append(...hits.map((hit) => hitView(hit, text)));
        put(end, nextCursor != null ? again("More messages", nextCursor) : !list.firstChild && "No message matches.");
      } catch (error) {
        put(end, error.message, again("Try again", cursor));
      }
    }

    put(element, h("h2", "In messages"), list, end);
    load(null);
  }

  return { element, reset, search, searched: () => searched };
}

function hitView({ sessionId, seq, time, type, snippet, match: [start, stop], title }, q) {
  const part = (from, to) => [...snippet].slice(from, to).join("");
  const text = h("span.snippet", part(0, start), h("mark", part(start, stop)), part(stop));
  const facts = h("span.facts", h("span", `${KINDS[type] ?? type} #${seq}`), h("time", { title: dateTime(time) }, ago(time)));
  return h("a.row.hit", { href: href({ id: sessionId, seq, q }) }, h("b", title ?? sessionId), text, facts);
}
