// Following a session's feed, in any number of windows.
//
// A browser opens only six connections to an HTTP/1.1 server, for all its windows together. So only the windows that
// were used last keep a feed open. The others ask for what is new, and let go of the connection at once.

import { respond, sleep } from "./api.js";
import { parseJson } from "./format.js";

const MOST_STREAMS = 3;
const BUSY_POLL_MS = 250;
const QUIET_POLL_MS = 1000;
const RETRY_MS = 500;

const windows = new BroadcastChannel("turnlog-streams");
const thisWindow = Math.random();

/**
 * Follow `url({ once })` until `signal` aborts. `onFrame(frame, seq)` gets each frame. `onLost(error)` is called when a
 * feed ends that should not have, and if the error has a `status` the server has refused it, so following stops.
 */
export async function listen(url, signal, { onFrame, onLost }) {
  const usedSince = new Set();
  const mayStream = () => usedSince.size < MOST_STREAMS;
  let connection = new AbortController();

  function claimStream() {
    usedSince.clear();
    windows.postMessage(thisWindow);
  }
  function onClaim({ data: other }) {
    const streamed = mayStream();
    usedSince.add(other);
    if (streamed && !mayStream()) connection.abort();
  }
  windows.addEventListener("message", onClaim, { signal });
  for (const name of ["focus", "pointerdown", "keydown"]) {
    addEventListener(name, () => usedSince.size > 0 && claimStream(), { signal });
  }
  document.addEventListener("visibilitychange", () => (document.hidden ? connection.abort() : claimStream()), { signal });
  if (!document.hidden) claimStream();

  while (!signal.aborted) {
    if (document.hidden) {
      await sleep(RETRY_MS);
      continue;
    }
    connection = new AbortController();
    const ended = AbortSignal.any([signal, connection.signal]);
    const once = !mayStream();
    let frames = 0;
    try {
      await readFrames(await respond(url({ once }), { signal: ended }), (frame, seq) => {
        frames += 1;
        if (!ended.aborted) onFrame(frame, seq);
      });
      if (!once) throw new Error("The feed has ended.");
      await sleep(frames > 1 ? BUSY_POLL_MS : QUIET_POLL_MS);
    } catch (error) {
      if (ended.aborted) continue;
      onLost(error);
      if (error.status) return;
      await sleep(RETRY_MS);
    } finally {
      connection.abort();
    }
  }
}

/** Parse server-sent events. An `EventSource` would tell neither why it was refused, nor an end from a failure. */
async function readFrames(response, onFrame) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  let seq = null;
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const lines = piece.value.split("\n");
    lines[0] = pending + lines[0];
    pending = lines.pop();
    for (const line of lines) {
      if (line.startsWith("id: ")) seq = Number(line.slice(4));
      else if (line.startsWith("data: ")) onFrame(parseJson(line.slice(6)), seq);
    }
  }
}
