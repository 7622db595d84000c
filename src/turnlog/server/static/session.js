// One open session: loading what the route names, and keeping it up with the feed.

import { onChange } from "./actions.js";
import { coalesced, poll, request, sessionUrl } from "./api.js";
import { detailsPanel } from "./details.js";
import { h, put } from "./dom.js";
import { sessionEnv } from "./env.js";
import { eventsPane } from "./events-pane.js";
import { listen } from "./feed.js";
import { historyPane } from "./history-pane.js";
import { currentRoute, go, VIEWS } from "./route.js";
import { mayView, toolbar } from "./toolbar.js";
import { transcriptPane } from "./transcript-pane.js";
import { failureView } from "./welcome.js";
import { workTray } from "./work-tray.js";

const PANES = { transcript: transcriptPane, history: historyPane, events: eventsPane };
const RETRY_MS = 1500;
const POLL_MS = 2000;

/** `filterBy(term)` filters the list of sessions. */
export function sessionView(id, filterBy) {
  const options = { rewound: false, chunks: false };
  const tray = workTray(id);
  const bar = toolbar(id, { options, reload: () => load(pane?.place()), filterBy, tray: tray.element });
  const details = detailsPanel(id);
  const stage = h(".stage");
  const whole = [h("main", bar.top, stage, bar.bottom), details.element];
  const element = h(".session");
  let loading = new AbortController();
  let pane = null;
  let allowed = [];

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
      const [tail, work] = await Promise.all([visit.page({ messages: isTranscript ? 50 : 1 }), tray.refresh(signal)]);
      allowed = tail.actions;
      const made = await PANES[route.view](visit, tail);
      signal.throwIfAborted();
      pane = made;
      options.rewound = visit.rewound;
      if (!stage.isConnected) put(element, whole);
      put(stage, pane.element);
      bar.showRoute(route, tail);
      bar.showStatus(tail);
      bar.showWork(work);
      bar.showSeq(route.at, tail.lastSeq);
      bar.showConnection(route.at == null ? "" : "In the past");
      showValues(tail.values);
      pane.arrive(visit);
      const redraw = details.visit(visit, tail.header);
      if (route.at == null) follow(visit, tail, redraw);
      else onChange(() => load(pane.place()), signal);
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
    // A failure here also fails the page or the feed, which say so.
    const refreshWork = poll(() => tray.refresh(signal).then(bar.showWork, () => {}), POLL_MS, signal);
    const refresh = coalesced(async () => {
      try {
        const page = await visit.page({ messages: 8 });
        if (page.incarnation !== tail.incarnation || page.actions.join() !== tail.actions.join()) return load();
        if ((await shown.onTail?.(page)) || page.asOfSeq > tail.asOfSeq) redraw();
        bar.showStatus((tail = page));
        refreshWork();
        if (page.values.title !== values.title) showValues((values = { ...values, title: page.values.title }));
      } catch (error) {
        if (!signal.aborted && !(error.status < 500)) later(signal, refresh);
      }
    }, 40);
    onChange(refresh, signal);
    // A kill, a queued prompt and a title that waits for the owner add no event, so only asking shows them.
    let checked = seq;
    const timer = setInterval(() => {
      if (seq === checked && !document.hidden) refresh();
      checked = seq;
    }, POLL_MS);
    signal.addEventListener("abort", () => clearInterval(timer));

    listen(({ once }) => sessionUrl(id, "follow", { after: seq, once }), signal, {
      onFrame(frame, frameSeq) {
        seq = frameSeq;
        if (frame.type === "events") {
          bar.showSeq(null, seq);
          shown.onEvents?.(frame.events);
          if (frame.events.some(({ type }) => type !== "assistant/chunk")) refresh();
        } else if (frame.type === "projection") {
          showValues((values = { ...values, ...frame.values }));
        } else if (frame.incarnation === tail.incarnation) {
          bar.showConnection("Live");
          if (JSON.stringify(values) !== JSON.stringify(frame.values)) showValues((values = frame.values));
          if (lost) refresh(); // The server also ends a feed when the caller's access changes.
          lost = false;
        } else {
          load();
        }
      },
      onLost(error) {
        lost = true;
        bar.showConnection("Reconnecting");
        if (error.status) later(signal, load, 300);
      },
    });
  }

  const switches = VIEWS.map((view, n) => [n + 1, () => mayView(view) && go({ ...currentRoute(), view, seq: null })]);
  return {
    id,
    element,
    load,
    close: () => loading.abort(),
    commands: {
      ...Object.fromEntries(switches),
      f: () => allowed.includes("fork") && bar.commands.f(),
      r: () => allowed.includes("rename") && bar.commands.r(),
      i: tray.focus,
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
