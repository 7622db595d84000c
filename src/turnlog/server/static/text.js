// Long text, Markdown, code and JSON, shown a bounded piece at first.

import { h } from "./dom.js";
import { cutAt, whole } from "./format.js";
import { drawNodes, lengthOf } from "./nodes.js";

export const FIRST_SHOWN = 20_000;
const MOST_STYLED = 200_000;
const JSON_TOKEN = /("(?:[^"\\]|\\.)*")(:?)|-?\d[\d.eE+-]*|true|false|null/g;

export const plain = (text) => h("pre.plain", text);
export const markdown = (content) => h(".markdown", { dir: "auto" }, content);

/** Draw the start of `content`, with a button for the rest. It is a text or the server's nodes, and `wrap` encloses it. */
export function clipped(content, wrap = plain, most = FIRST_SHOWN) {
  const nodes = typeof content === "string" ? [content] : content;
  const length = lengthOf(nodes);
  if (length <= most * 1.2) return wrap(drawNodes(nodes));
  const all = () => box.replaceWith(wrap(drawNodes(nodes)));
  const more = h("button.more", { type: "button", onclick: all }, `Show ${whole(length - most)} more characters`);
  const box = h(".clipped", wrap(drawNodes(nodes, most)), more);
  return box;
}

/** Draw a text that is still growing. A long one shows only its end, where the new text appears. */
export function ending(text) {
  if (text.length <= FIRST_SHOWN) return plain(text);
  // The start is dropped in steps, so that the lines do not wrap anew with each chunk.
  const skipped = cutAt(text, text.length - (text.length % 2000) - 4000);
  const all = () => box.replaceWith(plain(text));
  const more = h("button.more", { type: "button", onclick: all }, `Show ${whole(skipped)} earlier characters`);
  const box = h(".clipped", more, plain(text.slice(skipped)));
  return box;
}

export function jsonView(value) {
  const json = JSON.stringify(value, null, 2);
  const nodes = [];
  let done = 0;
  for (const { 0: token, 1: string, 2: colon, index } of json.slice(0, MOST_STYLED).matchAll(JSON_TOKEN)) {
    // A string that the limit cuts off has no closing quote, and what is inside it is not JSON.
    if (json.slice(done, index).includes('"')) break;
    nodes.push(json.slice(done, index), ["span", [token], colon ? "key" : string ? "string" : "number"]);
    done = index + token.length;
  }
  return clipped([...nodes, json.slice(done)], (content) => h("pre.plain.json", content));
}
