// The dialog that shows what the model was sent at one step, and what turnlog corrected in it.

import { badge } from "./blocks.js";
import { ask } from "./dialogs.js";
import { fold, h, icon } from "./dom.js";
import { counted, oneLine } from "./format.js";
import { href } from "./route.js";
import { jsonView } from "./text.js";

const MOST_ITEMS_AT_FIRST = 50;
const MOST_LINKS = 12;

export function showRequest({ provider, request, corrections, asOfSeq }, seq, env) {
  const history = h("a", { href: href({ id: env.id, view: "history", at: Math.max(asOfSeq, 0) }) }, "the model's history at that step");
  const body = h(
    ".request",
    { onclick: (event) => event.target.matches("a[href^='#']") && body.closest("dialog").close() },
    request == null
      ? h("p", "Another program built this request, so the log does not hold its exact form. It does hold ", history, ".")
      : [
          h(".about", badge("busy", provider), h("code", request.model), downloadButton(request, seq)),
          h("p", "It is rebuilt from ", history, ". Credentials and HTTP headers are never logged."),
          h("h3", "Corrected by turnlog"),
          corrections.length === 0 ? h("p", "Nothing. The history was sent as it is.") : h("ul", corrections.map(correction)),
          h("h3", "Body"),
          h(".body", Object.entries(request).map(([name, value]) => member(name, value, true))),
        ],
  );
  ask(`The request behind #${seq}`, body);

  function correction({ what, seqs }) {
    const links = seqs.slice(0, MOST_LINKS).map((each) => [" ", h("a.seq", { href: env.link(each) }, `#${each}`)]);
    const rest = seqs.length > MOST_LINKS && h("small", ` and ${seqs.length - MOST_LINKS} more`);
    return h("li", `${what[0].toUpperCase()}${what.slice(1)}.`, links, rest);
  }
}

/** Draw one field of the request, or one item of such a field's list. A list of messages starts open. */
function member(name, value, isField = false) {
  const json = JSON.stringify(value);
  if (isField && json.length < 100 && !Array.isArray(value)) return h("p.short", h("b", name), json);
  const isList = isField && Array.isArray(value);
  const summary = [h("b", name), h("span.peek", isList ? counted(value.length, "item") : oneLine(json))];
  const opened = new Set(isList && name !== "tools" ? [""] : []);
  return fold("", summary, () => (isList ? items(value) : jsonView(value)), opened);
}

function items(list) {
  const draw = (start, stop) => list.slice(start, stop).map((item, n) => member(`${start + n}`, item));
  const hidden = Math.max(list.length - MOST_ITEMS_AT_FIRST, 0);
  const onclick = (event) => event.target.replaceWith(h("div", draw(0, hidden)));
  return [hidden > 0 && h("button.more", { type: "button", onclick }, `Show ${counted(hidden, "earlier item")}`), draw(hidden)];
}

function downloadButton(request, seq) {
  function onclick() {
    const url = URL.createObjectURL(new Blob([JSON.stringify(request, null, 2)], { type: "application/json" }));
    h("a", { href: url, download: `request-${seq}.json` }).click();
    URL.revokeObjectURL(url);
  }
  return h("button", { type: "button", onclick }, icon("down"), "Download");
}
