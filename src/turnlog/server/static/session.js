// One open session: loading what the route names, and keeping it up with the feed.

import { coalesced, listen, request, sessionUrl } from "./api.js";
import { detailsPanel } from "./details.js";
import { h, put } from "./dom.js";
import { sessionEnv } from "./env.js";
import { eventsPane } from "./events-pane.js";
import { historyPane } from "./history-pane.js";
import { currentRoute, go, VIEWS } from "./route.js";
import { toolbar } from "./toolbar.js";
import { transcriptPane } from "./transcript-pane.js";
import { failureView } from "./welcome.js";

const PANES = { transcript: transcriptPane, history: historyPane, events: eventsPane };
const RETRY_MS = 1500;

export function sessionView(id) {
  const options = { rewound: false, chunks: false };
  const bar = toolbar(id, options, () => load(pane?.place()), () => refreshTail?.());
  const details = detailsPanel(id);
  const stage = h(".stage");
  const whole = [h("main", bar.top, stage, bar.bottom), details.element];
  const element = h(".session");
  let loading = new AbortController();
  let pane = null;
  let allowed = [];
  let refreshTail = null;

  const env = sessionEnv(id, (action) => allowed.includes(action));

  /** Show what the route names. `place` is where the reader was, if they are to stay there. */
  async function load(place = null) {
    loading.abort();
    const { signal } = (loading = new AbortController());
    const route = currentRoute();
    const get = (action, query) => request(sessionUrl(id, action, { at: route.at, ...query }), { signal });
    const visit = { ...options, env, route, place, get, signal };
    const isTranscript = route.view === "transcript";
    visit.page = (query) => get("page", { rewound: visit.rewound, styled: isTranscript, ...query });
    try {
      const tail = await visit.page({ messages: isTranscript ? 50 : 1 });
      allowed = tail.actions;
      const made = await PANES[route.view](visit, tail);
      signal.throwIfAborted();
      pane = made;
      options.rewound = visit.rewound;
      if (!stage.isConnected) put(element, whole);
      put(stage, pane.element);
      bar.showRoute(route, tail);
      bar.showStatus(tail, route.at == null);
      bar.showSeq(route.at, tail.lastSeq);
      bar.showConnection(route.at == null ? "" : "In the past");
      showValues(tail.values);
      pane.arrive(visit);
      const redraw = details.visit(visit, tail.header);
      if (route.at == null) follow(visit, tail, redraw);
    } catch (error) {
      if (signal.aborted) return;
      put(element, failureView(error));
      if (!error.status || error.status > 500) later(signal, load);
    }
  }

  function showValues(values) {
    bar.showTitle(values.title);
    details.showValues(values);
  }

  function follow(visit, tail, redraw) {
    const { signal } = visit;
    const shown = pane;
    let { asOfSeq: seq, values } = tail;
    let lost = false;
    const refresh = coalesced(async () => {
      try {
        const page = await visit.page({ messages: 8 });
        if (page.incarnation !== tail.incarnation || page.actions.join() !== tail.actions.join()) return load();
        if ((await shown.onTail?.(page)) || page.asOfSeq > tail.asOfSeq) redraw();
        bar.showStatus((tail = page), true);
        if (page.values.title !== values.title) showValues((values = { ...values, title: page.values.title }));
      } catch (error) {
        if (!signal.aborted && error.status !== 404) later(signal, refresh);
      }
    }, 40);
    refreshTail = refresh;
    // A kill, a queued prompt and a title that waits for the owner add no event, so only asking shows them.
    let checked = seq;
    const timer = setInterval(() => {
      if (seq === checked && !document.hidden) refresh();
      checked = seq;
    }, 2000);
    signal.addEventListener("abort", () => clearInterval(timer));

    listen(() => sessionUrl(id, "follow", { after: seq }), signal, {
      onFrame(frame) {
        if (frame.type === "events") {
          seq = frame.events.at(-1).seq;
          bar.showSeq(null, seq);
          shown.onEvents?.(frame.events);
          if (frame.events.some(({ type }) => type !== "assistant/chunk")) refresh();
        } else if (frame.type === "projection") {
          showValues((values = { ...values, ...frame.values }));
        } else if (frame.incarnation === tail.incarnation) {
          bar.showConnection("Live");
          showValues((values = frame.values));
          if (lost) refresh(); // The server also ends a feed when the caller's access changes.
        } else {
          load();
        }
      },
      onLost() {
        lost = true;
        bar.showConnection("Reconnecting");
      },
      onRefused: () => later(signal, load, 300),
    });
  }

  const switches = VIEWS.map((view, n) => [n + 1, () => go({ ...currentRoute(), view, seq: null })]);
  return {
    id,
    element,
    load,
    close: () => loading.abort(),
    commands: {
      ...Object.fromEntries(switches),
      f: () => allowed.includes("fork") && bar.commands.f(),
      r: () => allowed.includes("rename") && bar.commands.r(),
      n: () => pane?.step(1),
      p: () => pane?.step(-1),
      s: () => pane?.toStart(),
      e: () => pane?.toEnd(),
      o: () => document.activeElement.closest("[data-seq]")?.querySelectorAll("summary").forEach((each) => each.click()),
    },
  };
}

function later(signal, work, delay = RETRY_MS) {
  setTimeout(() => signal.aborted || work(), delay);
}
