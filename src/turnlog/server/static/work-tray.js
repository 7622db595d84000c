// What a session has in hand, below its transcript: how its prompt stands, its approvals, its inbox and the composer.

import { mayRetry, retry, withdraw } from "./actions.js";
import { request, sessionUrl } from "./api.js";
import { approvalCard } from "./approvals.js";
import { caller, may } from "./caller.js";
import { composer } from "./composer.js";
import { h, reconcile } from "./dom.js";
import { counted } from "./format.js";
import { stateBadge, stateWords } from "./work-states.js";

const MOST_ENTRIES = 20;

export function workTray(id) {
  const box = composer(id);
  const items = h(".items");
  const element = h(".tray", items, box.element);

  /** Read how the session's work stands, show it, and return it. */
  async function refresh(signal) {
    const work = await request(sessionUrl(id, "work", { limit: MOST_ENTRIES }), { signal });
    const { prompt, approvals, inbox, inboxTotal } = work;
    const row = (key, value, render) => ({ key, version: JSON.stringify([value, caller]), render });
    const rows = [
      ...approvals.map((each) => row(`call ${each.key}`, each, () => approvalCard(each))),
      ...inbox.map((entry) => row(`${entry.type} ${entry.key}`, entry, () => entryView(entry))),
    ];
    // A prompt that has not begun is among the inbox's entries, and one that runs or waits shows for itself.
    const isShown = prompt?.state === "queued" ? prompt.started : ["retrying", "held", "failed"].includes(prompt?.state);
    if (isShown) rows.unshift(row("prompt", [prompt, stateWords(prompt)], () => promptView(prompt)));
    const more = inboxTotal - inbox.length;
    if (more > 0) rows.push(row("more", more, () => h("small", `And ${counted(more, "later message")}.`)));
    reconcile(items, rows);
    box.show(work);
    return work;
  }

  function promptView(prompt) {
    const button = mayRetry(prompt) && h("button.more", { type: "button", onclick: () => retry(id, prompt) }, "Try again");
    return h(".pending", stateBadge(prompt.state), h("span.words", stateWords(prompt)), button);
  }

  function entryView({ key, type, data, status, turn }) {
    const blocks = Array.isArray(data.content) ? data.content : [];
    const text = blocks.map((block) => block.text ?? `[${block.type}]`).join("");
    const [label, tone, meaning] = {
      queued: ["Queued", "wait", "It starts when a worker takes it."],
      waiting: ["Waiting", "wait", turn == null ? "The model sees it at its next step, even in a later turn." : "The model sees it at its next step."],
      undelivered: ["Not delivered", "warn", "The turn ended first, so the model never saw it."],
    }[status];
    const takeBack = async () => (await withdraw(id, key)) && box.add(text);
    const isPlainText = text && blocks.every((block) => block.type === "text");
    const isOwn = /^(?:user|steering)\//.test(type) && (data.source?.kind ?? "user") === "user";
    const buttons = may("withdraw") && (isOwn || !caller.limited) && [
      isOwn && isPlainText && h("button.more", { type: "button", onclick: takeBack }, "Edit"),
      h("button.more", { type: "button", onclick: (event) => event.detail < 2 && withdraw(id, key) }, "Withdraw"),
    ];
    const what = text || (status === "queued" ? "Carry on from the history." : type);
    return h(".pending", h(`span.badge.${tone}`, label), h("span.words", h("span.plain", what), h("small", meaning)), buttons);
  }

  return { element, refresh, focus: box.focus };
}
