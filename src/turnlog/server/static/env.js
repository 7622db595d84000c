// What the rows of a stored session need from the server: links, blobs and actions. An exported page has its own.

import { fork } from "./actions.js";
import { sessionUrl } from "./api.js";
import { h, iconButton } from "./dom.js";
import { currentRoute, href } from "./route.js";

/** `allows(action)` says whether the caller may take an action. */
export function sessionEnv(id, allows) {
  return {
    opened: new Set(),
    link: (seq) => href({ id, at: currentRoute().at, seq }),
    blobUrl: (hash, type) => sessionUrl(id, `blobs/${hash}`, { type }),
    actions: (seq) => allows("fork") && h("span.hover", iconButton("fork", "Fork from this message", () => fork(id, seq))),
  };
}
