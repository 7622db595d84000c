// The panel beside a session: totals, charts, lineage, and the value of every projection.

import { coalesced } from "./api.js";
import { caller } from "./caller.js";
import { contextPlot, turnBars } from "./charts.js";
import { complain } from "./dialogs.js";
import { fold, h, icon, iconButton, put, reconcile } from "./dom.js";
import { counted, duration, oneLine, short, totalTokens, whole } from "./format.js";
import { href } from "./route.js";
import { jsonView } from "./text.js";

const BUILT_IN = ["title", "stats", "usage", "context", "tools", "todos", "outline"];
const MOST_ANCESTORS = 5;

export function detailsPanel(id) {
  const opened = new Set();
  const [totals, projections] = [h(".totals"), h(".projections")];
  const [todos, charts, family, about] = Array.from({ length: 4 }, () => h("div"));
  const close = h(".narrow.close", iconButton("cross", "Close", () => document.body.classList.remove("flip-details")));
  const sections = caller.internals
    ? [close, totals, todos, charts, family, section("Projections", projections), about]
    : [close, family, about];

  function showValues(values) {
    const { stats, usage, context } = values;
    const tokens = totalTokens(usage?.own);
    const modelMs = (stats?.llmMs ?? 0) + (stats?.failedMs ?? 0);
    put(
      totals,
      total("Turns", stats?.startedTurns && whole(stats.startedTurns)),
      total("Tokens", tokens && short(tokens), "Spent by this session; what a fork inherited is left out"),
      total("Context", context && short(context), "Estimated tokens in the model's history"),
      total("Model time", modelMs && duration(modelMs), stats?.failedMs > 0 && `${duration(stats.failedMs)} of it got no reply`),
      total("Tool time", stats?.toolMs && duration(stats.toolMs)),
      total("First token", stats?.ttftSteps && duration(stats.ttftMs / stats.ttftSteps), "The mean"),
    );
    put(todos, values.todos?.length > 0 && section("To do", h("ul.todos", values.todos.map(todo))));
    const keys = Object.keys(values).sort((a, b) => BUILT_IN.indexOf(a) - BUILT_IN.indexOf(b));
    const row = (key) => {
      const json = JSON.stringify(values[key]);
      const summary = [h("b", key), h("span.peek", oneLine(json))];
      return { key, version: json, render: () => fold(".projection", summary, () => jsonView(values[key]), opened, key) };
    };
    reconcile(projections, keys.map(row));
  }

  /** Fetch and draw the charts and the lineage, and return a function that does so again. */
  function visit({ get, env }, header) {
    put(about, aboutView(header));
    const pages = [];
    const turnTo = (label, change) => {
      const onclick = () => {
        change();
        drawCharts().catch(complain);
      };
      return h("button.more", { type: "button", onclick }, label);
    };
    async function drawCharts() {
      const { turns, context, nextBefore } = await get("timeline", { before: pages.at(-1) });
      const failed = turns.some(({ spans }) => spans.some((span) => span.failed)) && [h("i.failed"), "failed"];
      const legend = h("span.legend", h("i.in-model"), "model", h("i.in-tool"), "tools", failed);
      const scrolled = charts.querySelector(".turn-bars")?.scrollTop;
      put(
        charts,
        context.length > 0 && section("Context size", contextPlot(context, env.link)),
        turns.some(({ start, end }) => end > start) && section(["Time per turn", legend], turnBars(turns, env.link)),
        h(
          ".paging",
          nextBefore != null && turnTo("Earlier", () => pages.push(nextBefore)),
          pages.length > 0 && turnTo("Later", () => pages.pop()),
        ),
      );
      charts.querySelector(".turn-bars")?.scrollTo(0, scrolled ?? 0);
    }
    const drawFamily = async () => put(family, lineage(id, await get("lineage", { at: null })));
    // A failure here also fails the page or the feed, which say so.
    const redraw = coalesced(() => Promise.allSettled([caller.internals && drawCharts(), drawFamily()]), 1000);
    redraw();
    return redraw;
  }

  return { element: h("aside.details", { "aria-label": "Details" }, sections), showValues, visit };
}

const section = (title, body) => h("section", h("h2", title), body);
const total = (name, value, title) => h("div", { title }, h("b", value || "–"), h("span", name));

function todo({ content, status }) {
  const done = status === "completed";
  return h(`li${done ? ".done" : ""}`, { title: status }, icon(done ? "check" : "clock"), h("span", content));
}

function aboutView({ cwd, labels = {} }) {
  const pairs = [...(cwd ? [["cwd", cwd]] : []), ...Object.entries(labels)];
  const pair = ([name, value]) => [h("dt", name), h("dd", h("code", value))];
  return pairs.length > 0 && section("Folder and labels", h("dl.fields", pairs.map(pair)));
}

function lineage(id, { ancestors: known, children, moreAncestors, moreChildren }) {
  if (known.length + children.length === 0) return null;
  const ancestors = known.slice(-MOST_ANCESTORS);
  const earlier = known.length - ancestors.length;
  const indent = (depth) => ({ style: { marginLeft: `${Math.min(depth, 5) * 12}px` } });
  const link = (relative, note) =>
    h("a", { href: href({ id: relative.id }), title: relative.id }, h("span", relative.title ?? relative.id), h("small", note));
  const origin = ({ inherited }) => (inherited ? `from #${inherited - 1}` : "child");
  const tree = h(
    "ul.lineage",
    earlier > 0 && h("li", h("small", `${moreAncestors ? "Over " : ""}${counted(earlier, "earlier session")}`)),
    ancestors.map((each, n) => h("li", indent(n), icon("fork"), link(each, n === ancestors.length - 1 ? "parent" : ""))),
    h("li.here", indent(ancestors.length), icon("fork"), "This session"),
    children.map((each) => h("li", indent(ancestors.length + 1), icon("fork"), link(each, origin(each)))),
    moreChildren && h("li", indent(ancestors.length + 1), h("small", `Only the latest ${counted(children.length, "session")}`)),
  );
  return section("Lineage", tree);
}
