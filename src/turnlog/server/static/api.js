// The HTTP API. URLs are relative to the page, so it works wherever the app is mounted.

import { parseJson } from "./format.js";

// The server words these for a program's author. Any other error keeps the server's own words.
const PLAIN_WORDS = {
  SessionBusy: "The session is in use. Stop it, or try again when it has finished.",
  SessionNotFound: "The session has been deleted, or is in another store.",
  QueueFull: "The session has too many unfinished prompts. Try again once some have been answered.",
  StoreBusy: "The store is busy. Try again in a moment.",
  401: "You are signed out.",
  403: "You are not allowed to do that.",
  413: "That is too long to send. The limit is 1 MiB.",
  500: "The server could not do that. Its log has the cause.",
};

export function apiUrl(path, query = {}) {
  const pairs = Object.entries(query).flatMap(([name, value]) => [value ?? []].flat().map((each) => [name, each]));
  return `api/${path}?${new URLSearchParams(pairs)}`;
}

/** Return the URL of an action on a session. The id goes in the query, where nothing takes it for a path. */
export const sessionUrl = (id, action, query) => apiUrl(`sessions/-${action && `/${action}`}`, { id, ...query });

/** Return a successful response. A thrown error has a message for people, and a `status` and `type` if one came. */
export async function respond(url, { method, body, signal } = {}) {
  const headers = body && { "Content-Type": "application/json" };
  const response = await fetch(url, { method, headers, signal, body: body && JSON.stringify(body) }).catch((error) => {
    throw signal?.reason?.name === "AbortError" ? error : new Error("The server cannot be reached.");
  });
  if (response.ok) return response;
  const { status } = response;
  const { type, message = `the server answered ${status}.` } = (await response.json().catch(() => null))?.error ?? {};
  const words = PLAIN_WORDS[type] ?? PLAIN_WORDS[status] ?? message[0].toUpperCase() + message.slice(1);
  throw Object.assign(new Error(words), { status, type });
}

/** Return the reply's JSON. It fails as `respond` does. */
export async function request(url, options) {
  const response = await respond(url, options);
  return response.status === 204 ? null : parseJson(await response.text());
}

export const post = (id, action, body = {}) => request(sessionUrl(id, action), { method: "POST", body });

/** Return a key that makes a repeated request harmless. `crypto.randomUUID` is missing over plain HTTP. */
export const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Return a function that starts `work`, or runs it once more if it is running. Runs are at least `pause` ms apart. */
export function coalesced(work, pause) {
  let running = false;
  let again = false;
  return async () => {
    again = true;
    if (running) return;
    running = true;
    try {
      while (again) {
        again = false;
        await work();
        await sleep(pause);
      }
    } finally {
      running = false;
    }
  };
}

/**
 * Run `work` now, and again after each `pause` while the page is visible, until `signal` aborts. Work that is slow runs
 * less often, so that a page cannot keep the server busy. Returns a function that asks for a run at once.
 */
export function poll(work, pause, signal) {
  let timer;
  const run = coalesced(async () => {
    clearTimeout(timer);
    if (signal?.aborted) return;
    const start = performance.now();
    await work();
    const rest = Math.min(4 * (performance.now() - start), 20 * pause);
    timer = setTimeout(() => document.hidden || run(), Math.max(pause, rest));
  }, 0);
  document.addEventListener("visibilitychange", () => document.hidden || run(), { signal });
  run();
  return run;
}
