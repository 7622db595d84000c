// The card of a tool call and its result. Besides what blocks.js needs, `env` gives `card(place)`, the server's view of
// its inside, and `internals`, which is false if the caller may not see that. It may give `sessionLink(id)`.

import { attachment, badge, blockView, isMedia } from "./blocks.js";
import { fold, h, icon, put } from "./dom.js";
import { duration, oneLine } from "./format.js";
import { clipped } from "./text.js";

const ANSWERED_BY_TURNLOG = new Map([
  ["TOOL_REFUSED", "Refused"],
  ["TOOL_EXPIRED", "Expired"],
  ["TOOL_LEFT_WITH_PARENT", "Left with the parent"],
  ["TOOL_NOT_STARTED", "Never started"],
  ["TOOL_OUTCOME_UNKNOWN", "Outcome unknown"],
]);

/** Draw any block by itself, such as one that an edit put in the history. */
export function loneBlockView(block, display, env, key, wrap) {
  if (block.type === "tool-call") return toolView({ call: block, display }, env, key);
  if (block.type === "tool-result") return toolView({ result: block, output: display }, env, key);
  return blockView(block, display, env, key, wrap);
}

/**
 * Draw a call with its result; either may be missing. `display` and `output` are the server's view of each, and
 * `asked`, `started`, `deferred` and `finished` are their marks. `block` is the call's position in its reply.
 */
export function toolView(tool, env, key) {
  const { call, result, display, started, finished, output = finished?.display?.blocks[0] } = tool;
  const [tone, glyph, label] = toolState(tool, output?.exitCode);
  const summary = [
    h(`span.state.${tone}`, icon(glyph)),
    h("b", { title: call?.name }, call?.name ?? "Result"),
    h("span.peek", call ? oneLine(display?.preview ?? call.arguments) : result.toolCallId),
    display?.added > 0 && h("small.is-green", `+${display.added}`),
    display?.removed > 0 && h("small.is-red", `−${display.removed}`),
    started?.data.ranWith != null && badge("edit", "Ran with changes"),
    label && badge(tone, label),
    finished?.time > started?.time && !label && h("small", duration(finished.time - started.time)),
  ];
  const open = (id, n, all) =>
    h("a", { href: env.sessionLink(id), title: id }, icon("fork"), all.length > 1 ? `Sub-agent ${n + 1}` : "Open the sub-agent");
  return h(
    `.tool.${tone}`,
    { "data-seqs": [started, tool.deferred, finished].flatMap((mark) => mark?.seq ?? []).join(" ") },
    env.internals ? fold("", summary, () => inside(tool, env, key), env.opened, key) : h(".closed", summary),
    output?.preview ? h("pre.plain.preview", h("span", output.preview)) : null,
    result?.content.filter(isMedia).map((block) => attachment(block, env)),
    display?.subAgents && h("nav.sub-agents", display.subAgents.map(open)),
  );
}

function toolState({ result, asked, started, deferred, finished }, exitCode) {
  const cause = ANSWERED_BY_TURNLOG.get(finished?.data.error?.code);
  if (cause) return ["warn", "alert", cause];
  // An adapter defers any call that its framework may yet answer, whether or not a person is asked.
  const askedForApproval = deferred != null && !asked?.data.adapter && !deferred.data.adapter;
  if (exitCode) return ["bad", "cross", `Exit code ${exitCode}`];
  if (result?.isError) return ["bad", "cross", askedForApproval ? "Error after approval was asked" : "Error"];
  if (result) return ["good", "check", askedForApproval ? "Settled after approval" : null];
  if (askedForApproval && !started) return ["wait", "pause", "Waiting for approval"];
  return started || deferred ? ["busy", "clock", "No result yet"] : ["still", "clock", null];
}

/** Return the inside of a card. It is styled once the server has answered, and raw if it cannot or the reader asks. */
function inside({ call, result, asked, block, started, finished }, env, key) {
  const box = h(".loading");
  function show(card, isRaw = card == null) {
    const toggle = card && h("button.more", { type: "button", onclick: () => show(card, !isRaw) }, isRaw ? "Formatted" : "Raw");
    const outputView = (each, n) => {
      const nodes = !isRaw && card.output[n];
      return nodes ? clipped(nodes) : !isMedia(each) && blockView(each, null, env, `${key}.${n}`);
    };
    put(
      box,
      call && [h("h5", "Arguments", h("small", call.id), toggle), isRaw ? clipped(call.arguments) : sectionsView(card.sections)],
      started?.data.ranWith != null && [h("h5", "Arguments that it ran with"), clipped(started.data.ranWith)],
      result && [h("h5", "Result", !call && toggle), result.content.map(outputView)],
    ).classList.remove("loading");
  }
  const card = (asked || finished) && env.card({ seq: asked?.seq, block, result: finished?.seq });
  if (card instanceof Promise) box.loaded = card.then(show, () => show(null));
  else show(card);
  return box;
}

function sectionsView(sections) {
  const shown = ({ kind, name, nodes }) => h(`figure.${kind}-section`, name && h("figcaption", name), nodes.length > 0 && clipped(nodes));
  const field = ({ name, nodes }) => [h("dt", name), h("dd", clipped(nodes))];
  const fields = sections.filter(({ kind }) => kind === "field");
  return [sections.filter(({ kind }) => kind !== "field").map(shown), fields.length > 0 && h("dl.fields", fields.map(field))];
}
