// A call that waits for a decision, with the buttons that approve, edit or refuse it.

import { change } from "./actions.js";
import { caller, may } from "./caller.js";
import { ask, complain, field, toast } from "./dialogs.js";
import { h, icon } from "./dom.js";
import { ago, dateTime } from "./format.js";

/** `heading` names the call's session, where that is not plain. `onDecided(verdict)` hears of a decision made here. */
export function approvalCard({ sessionId, key, call, note, since, expiresAt }, { heading, onDecided } = {}) {
  const shown = readable(call.arguments);

  async function decide(verdict, decision) {
    const { decided } = await change(sessionId, "decide", { key, ...decision });
    if (decided) onDecided?.(verdict);
    else toast("That call no longer waits. It was decided elsewhere, cancelled, or has expired.", "bad");
  }

  function approve(event) {
    // The second click of a double click may land on the call that has moved up into this one's place.
    if (event.detail < 2) decide("Approved", { approve: true }).catch(complain);
  }

  function edit() {
    const box = h("textarea.mono", { rows: Math.min(shown.split("\n").length + 1, 18), spellcheck: "false" }, shown);
    function act() {
      if (box.value === box.defaultValue) return decide("Approved", { approve: true });
      try {
        JSON.parse(box.value);
      } catch (error) {
        throw new Error(`The arguments must be JSON. ${error.message}`);
      }
      return decide("Approved with changes", { approve: true, arguments: box.value });
    }
    const text = h("p", "The call runs with these arguments, and the model is told of the change.");
    ask(`Edit ${call.name}`, [field("Arguments", box), text], { confirm: "Approve", act });
  }

  function refuse() {
    const reason = h("input", { maxlength: 4096, placeholder: "Optional" });
    const act = () => decide("Refused", { approve: false, reason: reason.value.trim() || null });
    const text = h("p", "The call does not run, and the model is told why.");
    ask(`Refuse ${call.name}`, [field("Reason", reason), text], { confirm: "Refuse", tone: "danger", act });
  }

  const buttons = [
    h("button", { type: "button", onclick: refuse }, "Refuse"),
    may("amend") && caller.internals && h("button", { type: "button", onclick: edit }, "Edit"),
    h("button.primary", { type: "button", onclick: approve }, icon("check"), "Approve"),
  ];
  return h(
    "article.approval",
    h("header", icon("pause"), h("b", call.name), heading, h("time", { title: dateTime(since) }, ago(since))),
    note && h("p.plain", note),
    shown && h("pre.plain", { tabindex: 0 }, shown),
    h("footer", h("small", expiresAt != null && `Expires ${dateTime(expiresAt)}`), may("decide") && buttons),
  );
}

/**
 * Indent JSON without parsing it, which would round large numbers and drop repeated keys. Characters that are invisible,
 * or that reorder the text, are spelled out, so what is approved is what was seen.
 */
function readable(json) {
  const spelled = (hidden) => hidden.split("").map((unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`).join("");
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.min(Math.max(depth, 0), 20))}`;
  function spaced(token) {
    if (token === "{" || token === "[") {
      depth += 1;
      return token + newLine();
    }
    if (token === "}" || token === "]") {
      depth -= 1;
      return newLine() + token;
    }
    if (token === ",") return `,${newLine()}`;
    return token === ":" ? ": " : token.trim();
  }
  const indented = isJson(json) ? json.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|\{\}|\[\]|[{}[\],:]|\s+/g, spaced) : json;
  return indented.replace(/\p{Cf}/gu, spelled);
}

function isJson(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}
