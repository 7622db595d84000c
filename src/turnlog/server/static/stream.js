// The reply that is still arriving.

import { badge } from "./blocks.js";
import { fold, h, put, reconcile } from "./dom.js";
import { cutAt, oneLine } from "./format.js";
import { drawNodes } from "./nodes.js";
import { ending, FIRST_SHOWN, markdown } from "./text.js";

/** `show(blocks)` reuses each block's element, so that it can be clicked. A block's `styled` is the server's last view of it. */
export function streamView(env) {
  const body = h(".blocks");
  const header = h("header", h("b", "Assistant"), badge("busy", "Unfinished"));
  const article = h("article.message.assistant.streaming", header, body);
  const element = h("div");
  const parts = new Map();
  function show(blocks) {
    if (blocks.length === 0) article.remove();
    else if (!article.parentNode) element.append(article);
    const row = (block) => ({ key: block.index, version: `${block.kind} ${block.name}`, render: () => begin(block) });
    reconcile(body, blocks.map(row));
    for (const block of blocks) parts.get(block.index)(block);
  }
  function begin({ index, kind, name }) {
    const [box, peek] = [h("div"), h("span.peek")];
    let drawn = {};
    parts.set(index, ({ text, styled }) => {
      if (text === drawn.text && styled?.text === drawn.styled?.text) return;
      drawn = { text, styled };
      put(box, kind === "text" && text.length <= FIRST_SHOWN ? growingMarkdown(text, styled) : ending(text));
      put(peek, oneLine(text.slice(cutAt(text, text.length - 90))));
    });
    const summary = [h("b", kind === "reasoning" ? "Reasoning" : (name ?? kind)), peek];
    return kind === "text" ? box : fold(".reasoning", summary, () => box, env.opened, `stream.${index}`);
  }
  return { element, show };
}

/** Draw what the server has styled of `text`, and then the rest of it as it is, carrying on the last line. */
function growingMarkdown(text, styled) {
  const fits = styled?.nodes && (text.startsWith(styled.text) || styled.text.startsWith(text));
  const element = markdown(fits ? drawNodes(styled.nodes) : []);
  const rest = text.slice(fits ? styled.text.trimEnd().length : 0);
  if (!rest.trim()) return element;
  const last = [...element.querySelectorAll("p, pre > code, td, th, h3, h4, h5, h6")].at(-1);
  if (last && !(rest.startsWith("\n") && last.matches(":not(p, code)"))) last.append(rest);
  else element.append(h("p", rest.trimStart()));
  return element;
}
