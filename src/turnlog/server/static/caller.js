// What the person at the page may do, and whether the server can be reached.

import { apiUrl, poll, request } from "./api.js";

const ASK_EVERY_MS = 2000;
const SILENCE_MS = 10_000;

/** `limited` says that labels limit what the caller sees, and `internals` that they see more than the conversation. */
export const caller = { actions: [], limited: true, internals: false };

export const may = (action) => caller.actions.includes(action);

/** Keep `caller` up to date. `onChange()` is also called for the first answer, and `onContact(error)` for each try. */
export function watchCaller({ onChange, onContact }, signal) {
  let known = null;
  async function ask() {
    let answer;
    try {
      answer = await request(apiUrl("access"), { signal: AbortSignal.timeout(SILENCE_MS) });
    } catch (error) {
      return onContact(error);
    }
    onContact(null);
    if (JSON.stringify(answer) === known) return;
    known = JSON.stringify(answer);
    Object.assign(caller, answer);
    onChange();
  }
  poll(ask, ASK_EVERY_MS, signal);
}
