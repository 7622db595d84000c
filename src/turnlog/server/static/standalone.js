// The exported page: one whole transcript, from the JSON in the file.

import { h, reconcile } from "./dom.js";
import { counted, dateTime, short, totalTokens } from "./format.js";
import { annotated, transcriptRows } from "./rows.js";
import { streamView } from "./stream.js";

function showExport({ id, createdAt, values: { title, stats, usage }, blobs, cards, stream, ...transcript }) {
  const env = {
    opened: new Set(),
    internals: true,
    card: ({ seq, block, result }) => ({ sections: cards[`${seq}.${block}`]?.sections ?? [], output: cards[`${result}.0`]?.output ?? [] }),
    link: (seq) => `#seq-${seq}`,
    blobUrl: (hash, type) => Object.hasOwn(blobs, hash) && `data:${type ?? "application/octet-stream"};base64,${blobs[hash]}`,
  };
  const tokens = totalTokens(usage?.own) + totalTokens(usage?.inherited);
  const turns = stats?.startedTurns;
  const facts = [id, dateTime(createdAt), turns && counted(turns, "turn"), tokens && `${short(tokens)} tokens`];
  const rows = h(".rows");
  reconcile(rows, transcriptRows(annotated({ rewound: [], ...transcript }), env));
  const heading = h("header.cover", h("h1", title ?? id), h("p", facts.filter(Boolean).join(" · ")));
  const unfinished = streamView(env);
  unfinished.show(stream.map((block) => ({ ...block, styled: block })));
  document.body.append(h("main.column", heading, rows, unfinished.element));
  document.getElementById(location.hash.slice(1))?.scrollIntoView();
}

showExport(JSON.parse(document.getElementById("session").textContent));
