// How a submitted prompt stands, in words.

import { h } from "./dom.js";
import { clock, counted } from "./format.js";

const BADGES = {
  queued: ["Queued", "wait"],
  running: ["Running", "good"],
  retrying: ["Retrying", "warn"],
  held: ["Held", "still"],
  failed: ["Failed", "bad"],
};

export function stateBadge(state) {
  const [label, tone] = BADGES[state];
  return h(`span.badge.${tone}`, label);
}

export function stateWords({ state, started, tries, dueAt, error }) {
  const wentWrong = `${counted(tries, "attempt")} went wrong.`;
  const next = dueAt > Date.now() ? `The next is due at ${clock(dueAt)}.` : "The next starts when a worker takes it.";
  return {
    queued: started ? "It goes on when a worker takes it." : "It starts when a worker takes it.",
    running: tries > 0 ? `${wentWrong} A worker is trying again.` : "A worker is answering it.",
    retrying: `${wentWrong} ${next}`,
    held: "It was copied from another store, and waits until it is released.",
    failed: error ?? "The last prompt could not be answered.",
  }[state];
}
