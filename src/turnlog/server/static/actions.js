// The actions that a user can take on a session. Each reports its own failure.

import { apiUrl, newKey, post, request, sessionUrl } from "./api.js";
import { caller, may } from "./caller.js";
import { ask, complain, field, isSendKey, toast } from "./dialogs.js";
import { h } from "./dom.js";
import { parseJson } from "./format.js";
import { go } from "./route.js";

const changes = new EventTarget();

/** Call `listener` after each change that this page makes, so that what it shows need not wait for the next poll. */
export const onChange = (listener, signal) => changes.addEventListener("change", listener, { signal });

/** Return what the request `pending` resolves to, once the listeners have been told. */
export const changing = (pending) => pending.finally(() => changes.dispatchEvent(new Event("change")));

export const change = (id, action, body) => changing(post(id, action, body));

export function rename(id, title) {
  const input = h("input", { value: title, maxlength: 500, "aria-label": "Title", onfocus: () => input.select() });
  ask("Rename the session", input, { confirm: "Rename", act: () => change(id, "rename", { title: input.value.trim() }) });
}

export function fork(id, at) {
  const through = at == null ? "as it stands" : `through event #${at}`;
  const text = `The new session starts as this one ${through}. This one does not change.`;
  const act = async () => go({ id: (await change(id, "fork", { at })).id });
  ask("Fork the session", h("p", text), { confirm: "Fork", act });
}

export async function remove(id, title) {
  const text = h("p", h("b", title || id), " will be deleted for good, with its sub-agents. Its forks stay whole.");
  const act = () => changing(request(sessionUrl(id, ""), { method: "DELETE" }));
  if (!(await ask("Delete the session", text, { confirm: "Delete", tone: "danger", act }))) return;
  go({});
  toast("Deleted.");
}

export function addTag(id) {
  const input = h("input", { maxlength: 256, "aria-label": "Tag", placeholder: "needs review" });
  const act = () => change(id, "tag", { add: [filledIn(input, "a tag")] });
  ask("Add a tag", input, { confirm: "Add", act });
}

export const removeTag = (id, tag) => change(id, "tag", { remove: [tag] }).catch(complain);

export function stop(id) {
  return change(id, "cancel").then(({ cancelled }) => cancelled || toast("It had already ended."), complain);
}

/** Resolves to whether the entry was taken out of the inbox. */
export async function withdraw(id, key) {
  const reply = await change(id, "withdraw", { key }).catch(complain);
  if (reply?.withdrawn === false) toast("It is too late to withdraw that.");
  return Boolean(reply?.withdrawn);
}

/** The store keeps neither a failed prompt's data nor its queue's name, and a limited caller may give neither. */
const needsOptions = (prompt) => prompt.hadData || !prompt.defaultQueue;

export const mayRetry = (prompt) => prompt.state === "failed" && prompt.started && may("submit") && !(caller.limited && needsOptions(prompt));

/** Have a worker carry on from where a failed prompt stopped. */
export function retry(id, prompt) {
  const submit = (options) => change(id, "submit", { key: `retry-${prompt.number}`, ...options });
  if (!needsOptions(prompt)) return submit().catch(complain);
  const data = prompt.hadData && h("textarea.mono", { rows: 4, spellcheck: "false" });
  const queue = !prompt.defaultQueue && h("input");
  const act = () => submit({ data: data ? jsonIn(data, "the data") : null, queue: queue ? filledIn(queue, "the queue's name") : null });
  const text = h("p", "The prompt was submitted with this, and the store does not keep it. Give it again.");
  ask("Try again", [data && field("Data, as JSON", data), queue && field("Queue", queue), text], { confirm: "Submit", act });
}

export function newSession() {
  const onkeydown = (event) => {
    if (!isSendKey(event)) return;
    event.preventDefault();
    prompt.form.requestSubmit();
  };
  const prompt = h("textarea", { rows: 5, onkeydown });
  const labels = h("textarea", { rows: 2, placeholder: "user=ann" });
  const queue = h("input", { placeholder: "default" });
  const key = newKey();
  async function act() {
    const body = { key, prompt: filledIn(prompt, "a prompt"), labels: labelsIn(labels.value), queue: queue.value.trim() || null };
    go({ id: (await changing(request(apiUrl("sessions"), { method: "POST", body }))).sessionId });
  }
  const options = !caller.limited && h(".pair", field("Labels, one on each line", labels), field("Queue", queue));
  ask("Start a session", [field("Prompt", prompt), options, h("p", "A worker will answer it.")], { confirm: "Submit", act });
}

function filledIn(box, what) {
  if (!box.value.trim()) throw new Error(`Type ${what} first.`);
  return box.value.trim();
}

function jsonIn(box, what) {
  const text = filledIn(box, what);
  try {
    return parseJson(text);
  } catch (error) {
    throw new Error(`Write ${what} as JSON. ${error.message}`);
  }
}

function labelsIn(text) {
  const pair = (line) => {
    const found = /^([^=]+)=(.*)$/.exec(line);
    if (!found) throw new Error(`Write each label as NAME=VALUE, unlike “${line}”.`);
    return [found[1].trim(), found[2].trim()];
  };
  const lines = text.split("\n").map((line) => line.trim()).filter(Boolean);
  return lines.length > 0 ? Object.fromEntries(lines.map(pair)) : null;
}
