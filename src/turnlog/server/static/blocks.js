// Content blocks, apart from calls and results. `env` gives `blobUrl(hash, type)` and `opened`, the open <details>.

import { fold, h, icon } from "./dom.js";
import { counted, oneLine, short } from "./format.js";
import { outsideLink } from "./nodes.js";
import { clipped, jsonView, markdown, plain } from "./text.js";

const PICTURES = ["image/png", "image/jpeg", "image/gif", "image/webp"];

export const badge = (tone, label) => h(`span.badge.${tone}`, label);
export const isMedia = (block) => block.type === "image" || block.type === "file";

/** Draw one content block. `display` is what the server made of it. A text that has none is enclosed by `wrap`. */
export function blockView(block, display, env, key, wrap = plain) {
  const text = () => (display?.nodes ? clipped(display.nodes, markdown) : clipped(block.text, wrap));
  if (block.type === "text") return display?.nodes?.length === 0 ? null : text();
  if (isMedia(block)) return attachment(block, env);
  if (block.type === "reasoning") {
    const peek = h("span.peek", oneLine(block.text).replaceAll("**", "") || "kept private by the provider");
    return fold(".reasoning", [h("b", "Reasoning"), peek], text, env.opened, key);
  }
  const name = h("b", display?.label?.replaceAll("_", " ") ?? block.type);
  const body = () => (display?.nodes ? text() : jsonView(block));
  return fold(".reasoning", [name, h("span.peek", oneLine(display?.preview ?? ""))], body, env.opened, key);
}

export function attachment({ type, blob, mediaType, name, size, url }, env) {
  const picture = type === "image" && PICTURES.includes(mediaType);
  const source = /^[0-9a-f]{64}$/.test(blob) && env.blobUrl(blob, picture ? mediaType : null);
  if (source && picture) {
    const onclick = (event) => event.target.classList.toggle("full");
    return h("img.picture", { src: source, alt: name ?? "An image in the conversation", onclick });
  }
  const facts = [mediaType, size != null && `${short(size)} bytes`, !source && "not loaded"].filter(Boolean);
  const label = [icon("file"), h("span", name ?? url ?? type), h("small", facts.join(" · "))];
  const link = source ? h("a", { href: source, download: name ?? "file" }, label) : outsideLink(url ?? "", label);
  return h(".attachment", link);
}

/** Draw the pages and documents that a reply cites. */
export function sourcesView(sources, env, key) {
  const host = ({ url }) => /^https?:\/\/(?:www\.)?([^/?#]+)/i.exec(url ?? "")?.[1];
  const item = (source) =>
    h(
      "li",
      h("p", outsideLink(source.url ?? "", source.title), " ", h("small", host(source))),
      source.quote && h("blockquote", source.quote),
    );
  const names = new Set(sources.map((source) => host(source) ?? source.title));
  const summary = [h("b", counted(sources.length, "source")), h("span.peek", oneLine([...names].join(" · ")))];
  return fold(".reasoning.sources", summary, () => h("ol", sources.map(item)), env.opened, key);
}
