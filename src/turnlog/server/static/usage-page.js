// The page of tokens and dollars, by day and by model or label.

import { apiUrl, request } from "./api.js";
import { h, put } from "./dom.js";
import { counted, dollars, short, totalTokens, whole } from "./format.js";
import { currentRoute, go } from "./route.js";
import { dayOf, usageChart } from "./usage-chart.js";
import { menuButton } from "./welcome.js";

const RANGES = { 7: "Last 7 days", 30: "Last 30 days", 90: "Last 90 days", 365: "Last 365 days", all: "All time" };
const MEASURES = {
  tokens: { name: "Tokens", of: totalTokens, format: short },
  dollars: { name: "Dollars", of: (usage) => usage?.cost ?? 0, format: dollars },
};
const MOST_COLOURED = 6;

/** Each choice draws the page anew, and the keyboard's focus must come back to the control that made it. */
let lastChosen = null;

export function usagePage() {
  const closed = new AbortController();
  const given = currentRoute();
  const range = Object.hasOwn(RANGES, given.range) ? given.range : "30";
  const by = given.by ?? "model";
  const controls = h(".controls");
  const sheet = h(".sheet", h(".end", "Counting. The first count reads every session."));

  function choice(label, name, value, options) {
    function onchange(event) {
      lastChosen = name;
      go({ ...given, [name]: event.target.value });
    }
    const option = ([each, text]) => h("option", { value: each, selected: each === value }, text);
    return h("select", { name, "aria-label": label, onchange }, options.map(option));
  }

  async function load() {
    const today = new Date();
    const first = new Date(today.getFullYear(), today.getMonth(), today.getDate() + 1 - Number(range));
    const [since, until] = range === "all" ? [] : [dayOf(first), dayOf(today)];
    const tz = Intl.DateTimeFormat().resolvedOptions().timeZone;
    const rank = given.measure === "dollars" ? "cost" : "tokens";
    const report = await request(apiUrl("usage", { by, since, until, tz, rank }), { signal: closed.signal });
    const measure = given.measure === "dollars" && report.priced ? "dollars" : "tokens";
    const groupings = new Set(["model", by, ...report.labelNames.map((name) => `label:${name}`)]);
    put(
      controls,
      report.priced && choice("Measure", "measure", measure, Object.entries(MEASURES).map(([key, { name }]) => [key, name])),
      choice("Grouping", "by", by, [...groupings].map((each) => [each, `By ${each.replace(/^label:/, "")}`])),
      choice("Period", "range", range, Object.entries(RANGES)),
    );
    if (lastChosen) controls.querySelector(`[name=${lastChosen}]`)?.focus();
    lastChosen = null;
    if (Object.keys(report.days).length === 0) return put(sheet, h(".end", "No model was called in this period."));
    const chart = usageChart(report, report.groups.slice(0, MOST_COLOURED), MEASURES[measure], { since, until });
    put(sheet, totalsView(report), chart, tableView(report, by), notesView(report, tz));
  }

  load().catch((error) => put(sheet, h(".end", error.message)));
  document.title = "Usage · turnlog";
  const element = h("main.page", h("header", menuButton(), h("h1", "Usage"), controls), h(".body", sheet));
  return { element, close: () => closed.abort() };
}

function totalsView({ total, priced }) {
  const figure = (name, value, title) => h("div", { title }, h("b", value), h("span", name));
  const tokens = (name, count) => figure(name, short(count), whole(count));
  return h(
    ".figures",
    priced && figure("Cost at list prices", costOf(total)),
    tokens("Tokens", totalTokens(total)),
    tokens("Input", total.inputTokens),
    tokens("Output", total.outputTokens),
    tokens("Cached", total.cacheReadTokens + total.cacheWriteTokens),
  );
}

function tableView({ groups, priced }, by) {
  const columns = [
    ["Input", (usage) => whole(usage.inputTokens)],
    ["Output", (usage) => whole(usage.outputTokens)],
    ["Cache read", (usage) => whole(usage.cacheReadTokens)],
    ["Cache write", (usage) => whole(usage.cacheWriteTokens)],
    ["Tokens", (usage) => whole(totalTokens(usage))],
    ...(priced ? [["Cost", costOf]] : []),
  ];
  const row = ({ name, total }, n) =>
    h(
      "tr",
      h("th", { scope: "row", title: name }, h(`i.series-${n < MOST_COLOURED ? n : "other"}`), name),
      columns.map(([, cell]) => h("td", cell(total))),
    );
  const head = h("tr", h("th", by === "model" ? "Model" : by.replace(/^label:/, "")), columns.map(([name]) => h("th", name)));
  return h(".table", h("table", h("thead", head), h("tbody", groups.map(row))));
}

function notesView({ total, priced, unpriced, damaged, moreGroups }, tz) {
  const notes = [
    moreGroups > 0 && `The table leaves out ${counted(moreGroups, "smaller group")}. The totals and the chart include them.`,
    unpriced.length > 0 && `Costs leave out the models that have no list price: ${unpriced.join(", ")}.`,
    !priced && "To show dollars, the server needs turnlog's “prices” extra.",
    total.unreportedCalls > 0 && `${counted(total.unreportedCalls, "call")} reported no usage.`,
    damaged.length > 0 && `Part of ${counted(damaged.length, "damaged session")} could not be counted.`,
    `Days are those of ${tz}.`,
  ];
  return h("ul.notes", notes.map((note) => note && h("li", note)));
}

const costOf = ({ cost }) => (cost == null ? "–" : dollars(cost));
