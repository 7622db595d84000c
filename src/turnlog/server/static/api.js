// The HTTP API. URLs are relative to the page, so it works wherever the app is mounted.

import { parseJson } from "./format.js";

export function apiUrl(path, query = {}) {
  const pairs = Object.entries(query).flatMap(([name, value]) => [value ?? []].flat().map((each) => [name, each]));
  return `api/${path}?${new URLSearchParams(pairs)}`;
}

/** Return the URL of an action on a session. The id goes in the query, where nothing takes it for a path. */
export const sessionUrl = (id, action, query) => apiUrl(`sessions/-${action && `/${action}`}`, { id, ...query });

/** Return the reply's JSON. A thrown error has the server's message and `status`, or no status if nothing answered. */
export async function request(url, { method, body, signal } = {}) {
  const headers = body && { "Content-Type": "application/json" };
  const response = await fetch(url, { method, headers, signal, body: body && JSON.stringify(body) }).catch((error) => {
    throw signal?.aborted ? error : new Error("The server cannot be reached.");
  });
  if (response.ok) return response.status === 204 ? null : parseJson(await response.text());
  const reply = await response.json().catch(() => null);
  const message = reply?.error?.message ?? `The server answered ${response.status}.`;
  throw Object.assign(new Error(message[0].toUpperCase() + message.slice(1)), { status: response.status });
}

/**
 * Follow `url()` until `signal` aborts. The browser reconnects by itself, unless it was refused.
 * A hidden tab lets go of its connection, since a browser allows only six to one server.
 */
export function listen(url, signal, { onFrame, onLost, onRefused }) {
  let source;
  const sync = () => {
    source?.close();
    if (document.hidden || signal.aborted) return;
    source = new EventSource(url());
    source.onmessage = (event) => onFrame(parseJson(event.data));
    source.onerror = () => (source.readyState === EventSource.CLOSED ? onRefused() : onLost());
  };
  document.addEventListener("visibilitychange", sync, { signal });
  signal.addEventListener("abort", sync);
  sync();
}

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
        await new Promise((resolve) => setTimeout(resolve, pause));
      }
    } finally {
      running = false;
    }
  };
}
