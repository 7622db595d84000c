// Drawing the server's trees of Markdown, code, diffs and terminal output. A node is a string, or
// `[kind, children, detail]`. Only the kinds listed here become elements, and a string only ever becomes text.

import { h } from "./dom.js";
import { clip } from "./format.js";

const SIMPLE = ["p", "ul", "li", "blockquote", "hr", "strong", "em", "code", "thead", "tbody", "tr"];
const cell = (tag) => (children, align) => h(tag, align ? { style: { textAlign: align } } : {}, children);
const ELEMENTS = new Map([
  ...SIMPLE.map((tag) => [tag, (children) => h(tag, children)]),
  // A reply's headings rank below the page's own.
  ...[1, 2, 3, 4, 5, 6].map((level) => [`h${level}`, (children) => h(`h${Math.min(level + 2, 6)}`, children)]),
  ["s", (children) => h("del", children)],
  ["ol", (children, start) => h("ol", { start }, children)],
  ["table", (children) => h(".wide", h("table", children))],
  ["th", cell("th")],
  ["td", cell("td")],
  ["a", (children, url) => outsideLink(url ?? "", children)],
  ["pre", (children, language) => h("pre.code", language && h("small", language), h("code", children))],
  ["span", (children, classes) => h(`span.${classes.split(" ").map((name) => `is-${name}`).join(".")}`, children)],
  ["line", (children, kind) => h(`span.diff-line.is-${kind}`, children)],
]);

/** Return the elements for `nodes`, as far as their first `most` characters. */
export function drawNodes(nodes, most = Infinity) {
  let left = most;
  function draw(node) {
    if (left <= 0) return null;
    if (typeof node === "string") {
      const text = clip(node, left);
      left -= node.length;
      return text;
    }
    const [kind, children, detail] = node;
    return ELEMENTS.get(kind)?.(children.map(draw), detail || null) ?? children.map(draw);
  }
  return nodes.map(draw);
}

export const lengthOf = (nodes) => nodes.reduce((sum, node) => sum + (typeof node === "string" ? node.length : lengthOf(node[1])), 0);

/** Return a link if `url` is one that cannot run anything, or else plain text. */
export function outsideLink(url, ...label) {
  if (!/^(?:https?:\/\/|mailto:)/i.test(url)) return h("span", { title: url }, label);
  return h("a", { href: url, title: url, target: "_blank", rel: "noopener noreferrer" }, label);
}
