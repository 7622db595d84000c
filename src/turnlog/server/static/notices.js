// The rows of a transcript that are not messages: turns, failures and edits.

import { fold, h, icon } from "./dom.js";
import { duration, short } from "./format.js";
import { clipped, markdown } from "./text.js";
import { loneBlockView } from "./tools.js";

const ENDINGS = new Map([
  ["aborted", ["warn", "stop", "Stopped", "The turn was cancelled."]],
  ["error", ["bad", "cross", "Failed", "The turn ended with an error."]],
  ["interrupted", ["warn", "alert", "Interrupted and repaired", "The turn was cut off, and closed on resume."]],
  ["suspended", ["wait", "pause", "Suspended", "The turn stopped to wait for approval."]],
  ["max-tokens", ["warn", "alert", "Cut short", "The reply reached the token limit."]],
  ["forked", ["still", "fork", "Forked mid-turn", "The fork closed this turn."]],
]);
const EDITS = new Map([
  ["exclude", "Excluded"],
  ["compaction", "Compacted"],
]);
const PARTS = new Map([
  ["image", "an image"],
  ["file", "a file"],
  ["text", "one text"],
  ["reasoning", "the reasoning"],
  ["tool-call", "one call's arguments"],
]);

function notice([tone, glyph, title, detail], { seq }, env, { actions, more } = {}) {
  const link = h("a.seq", { href: env.link(seq), title: "Link to this event" }, `#${seq}`);
  return h(`.notice.${tone}`, h(".line", icon(glyph), h("b", title), h("span", detail), h("span.facts", actions, link)), more);
}

/** Return the text of the error with which a turn ended. dsh keeps it one level down. */
export function errorOf({ message, error }) {
  return [message, error?.message, error].find((each) => typeof each === "string" && each);
}

const apiError = (mark, env) => notice(["bad", "cross", "API error", mark.data.message ?? "The log does not say why."], mark, env);

/** Each draws the mark of its type. */
export const NOTICES = {
  "turn/start": ({ data }) => h(".turn", h("span", `Turn ${data.turn}`)),
  "turn/end": (mark, env) => {
    const { reason } = mark.data;
    const [tone, glyph, title, detail] = ENDINGS.get(reason.kind) ?? ["still", "stop", "Turn ended", reason.kind];
    const said = reason.cause === "shutdown" ? "The program that ran it was shut down." : (errorOf(reason) ?? detail);
    return notice([tone, glyph, title, said], mark, env);
  },
  "claude-code/api-error": apiError,
  "dsh/llm/retry": apiError,
  "session/redacted": (mark, env) => notice(["edit", "edit", "Redacted", "A secret was removed from this session."], mark, env),
  "history/rewind": (mark, env) => {
    const rewound = ["Rewound", `The history went back to before #${mark.data.before}.`];
    const switched = ["Switched", "The conversation went back to this version."];
    return notice(["still", "back", ...(mark.data.switch ? switched : rewound)], mark, env);
  },
  "history/replace": (mark, env) => {
    const { seq, display, data } = mark;
    if (data.reason === "settled") {
      return notice(["still", "back", "Run again", `The model no longer sees the unknown outcome at #${data.start}.`], mark, env);
    }
    const isSystem = data.messages.length > 0 && data.messages.every(({ role }) => role === "system");
    const title = EDITS.get(data.reason) ?? (isSystem ? "New system prompt" : "History replaced");
    const saved = data.tokenDelta < 0 ? `, which saves about ${short(-data.tokenDelta)} tokens` : "";
    const blocksOf = ({ content }) => (typeof content === "string" ? [{ type: "text", text: content }] : content);
    const blocks = data.messages.flatMap(blocksOf);
    const body = () => blocks.map((block, n) => loneBlockView(block, display?.blocks[n], env, `${seq}.${n}`));
    const more = blocks.length > 0 && fold("", "What it sees instead", body, env.opened, `${seq}`);
    return notice(["edit", "compact", title, `The model no longer sees ${replaced(data)}${saved}.`], mark, env, { more });
  },
};

/** Say what an edit took out. Either end may be an earlier edit, whose seq is above those of the messages after it. */
function replaced({ start, end, edits = [], part }) {
  const name = (seq) => {
    const edit = edits.find((each) => each.seq === seq);
    return !edit ? `#${seq}` : edit.reason === "compaction" ? `the summary from #${seq}` : `the message edited at #${seq}`;
  };
  if (part) return `${PARTS.get(part) ?? "one part"} in ${name(start)}`;
  if (start === end) return name(start);
  return edits.length > 0 ? `${name(start)}, or what follows it up to ${name(end)}` : `#${start} to #${end}`;
}

/** Draw a call to the model that ended at `mark` with no reply. It started at the mark `began`, and `next` follows it. */
export function noReplyNotice(mark, began, next, env) {
  const length = began && mark.time > began.time ? ` after ${duration(mark.time - began.time)}` : "";
  const error = errorOf(mark.data);
  // A program may also drop a reply that it does not want, so a retry with no error is not called a failure.
  const ending = mark.type === "step/retry" && !error ? "was abandoned" : "failed";
  const isSaidNext = next?.type === "turn/end" && errorOf(next.data.reason) === error;
  const detail = [`The call to the model ${ending}${length}.`, error && !isSaidNext && ` ${error}`];
  return notice(["warn", "alert", "No reply", detail], mark, env, { actions: env.requestButton?.(mark.seq) });
}

/** Draw a reply in which the provider's servers compacted the conversation. */
export function compactionNotice(mark, env) {
  const { nodes } = mark.display.blocks[0];
  const detail = `The provider summarised the conversation so far${nodes ? "" : ", and keeps the summary private"}.`;
  const more = nodes && fold("", "The summary", () => clipped(nodes, markdown), env.opened, `${mark.seq}`);
  return notice(["edit", "compact", "Compacted", detail], mark, env, { more });
}
