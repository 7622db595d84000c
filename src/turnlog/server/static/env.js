// What the rows of a stored session need from the server: links, blobs and actions. An exported page has its own.

import { change, fork } from "./actions.js";
import { sessionUrl } from "./api.js";
import { complain } from "./dialogs.js";
import { h, iconButton } from "./dom.js";
import { showRequest } from "./request.js";
import { currentRoute, go, href } from "./route.js";

const MOST_CARDS_KEPT = 50;

/** Return what every view of a session needs. `allows(action)` says whether the caller may take an action. */
export function sessionEnv(id, allows) {
  return {
    id,
    allows,
    opened: new Set(),
    link: (seq) => href({ id, at: currentRoute().at, seq }),
    blobUrl: (hash, type) => sessionUrl(id, `blobs/${hash}`, { type }),
  };
}

/** Return what the transcript needs besides. It lasts for one visit, so that no card outlives a redaction. */
export function transcriptEnv({ env, route, get }, { internals }) {
  const { id, allows } = env;
  const cards = new Map();

  /** Return a card, or a promise of it. A row is drawn again as its turn goes on, and its open cards must not blink. */
  function card(place) {
    const key = JSON.stringify(place);
    if (cards.size > MOST_CARDS_KEPT) cards.clear();
    return cards.get(key) ?? get("card", place).then((found) => cards.set(key, found).get(key));
  }

  /** The arrows change what the model sees next. For whoever may not, or in the past, they only show the other version. */
  function versionSwitch(seq, versions) {
    const at = versions.indexOf(seq);
    const switches = allows("switch") && route.at == null;
    async function choose(version) {
      if (switches) await change(id, "switch", { seq: version });
      go({ id, at: route.at, seq: version });
    }
    const arrow = (n) => {
      const label = `${switches ? "Switch to" : "Show"} the ${n < at ? "previous" : "next"} version`;
      const button = iconButton("chevron", label, () => choose(versions[n]).catch(complain));
      return Object.assign(button, { disabled: versions[n] == null });
    };
    return h("span.versions", arrow(at - 1), `${at + 1} of ${versions.length}`, arrow(at + 1));
  }

  const request = (seq) => get("request", { seq }).then((found) => showRequest(found, seq, env), complain);
  return {
    ...env,
    internals,
    card,
    versionSwitch,
    sessionLink: (child) => href({ id: child }),
    forkButton: (seq) => allows("fork") && iconButton("fork", "Fork from this message", () => fork(id, seq)),
    requestButton: (seq) => internals && h("button.more", { type: "button", onclick: () => request(seq) }, "Request"),
  };
}
