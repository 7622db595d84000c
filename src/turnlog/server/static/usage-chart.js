// Usage over time, as stacked bars.

import { h, put } from "./dom.js";

const DAY_MS = 86_400_000;
const MOST_DAYS = 120;
const RECENT_DAYS = 3 * 365;
const MOST_TICKS = 6;
const DAY_NAME = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", timeZone: "UTC" });
const MONTH_NAME = new Intl.DateTimeFormat(undefined, { month: "short", year: "numeric", timeZone: "UTC" });

/** Return a date's day in the browser's time zone, as YYYY-MM-DD. */
export const dayOf = (date) => new Date(date - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 10);

/** Draw `groups` in colour, and the rest of the report's total in grey. `measure.of(usage)` is a bar's height. */
export function usageChart(report, groups, measure, { since, until }) {
  const days = Object.keys(report.days).sort();
  const { unit, periods } = periodsOf(days, since, until);
  const sum = (byDay, { has }) =>
    Object.entries(byDay).reduce((total, [day, usage]) => total + (has(day) ? measure.of(usage) : 0), 0);
  const bars = periods.map((period) => {
    const parts = groups.map(({ name, days: byDay }, n) => ({ name, colour: n, value: sum(byDay, period) }));
    const total = sum(report.days, period);
    const others = total - parts.reduce((all, { value }) => all + value, 0);
    const hasOthers = report.groups.length > groups.length;
    if (hasOthers) parts.push({ name: "Others", colour: "other", value: others });
    return { ...period, total, parts };
  });
  const ticks = ticksUpTo(Math.max(...bars.map(({ total }) => total)));
  const height = (value) => `${(100 * value) / ticks.at(-1)}%`;

  const key = ({ name, colour }, value) => h("span", h(`i.series-${colour}`), h("span.name", name), value && h("b", value));
  const legend = () => bars[0].parts.map((part) => key(part));
  const tip = h(".tip", { hidden: true });

  function barView({ name, total, parts }, n) {
    const shown = parts.filter(({ value }) => value > 1e-9);
    function show() {
      put(tip, h("span", h("b.name", name), h("b", measure.format(total))), shown.map((part) => key(part, measure.format(part.value))));
      const onLeft = n < bars.length / 2;
      tip.style.left = onLeft ? `${(100 * (n + 1)) / bars.length}%` : "";
      tip.style.right = onLeft ? "" : `${100 - (100 * n) / bars.length}%`;
      tip.hidden = false;
    }
    const hide = () => (tip.hidden = true);
    const label = `${name}: ${measure.format(total)}`;
    return h(
      ".bar",
      { tabindex: total > 0 && 0, role: "img", "aria-label": label, onpointerenter: show, onfocus: show, onpointerleave: hide, onblur: hide },
      shown.map(({ colour, value }) => h(`i.series-${colour}`, { style: { height: height(value) } })),
      n % Math.ceil(bars.length / MOST_TICKS) === 0 && h("small", name),
    );
  }

  const lines = ticks.map((tick) => h(".gridline", { style: { bottom: height(tick) } }, h("small", measure.format(tick))));
  return h(
    "figure.chart",
    h("figcaption", h("h2", `${measure.name} by ${unit}`), h(".key", legend())),
    h(".bars", lines, bars.map(barView), tip),
  );
}

/**
 * Return a period for each bar, which `has` some days. With no range given, the chart spans the days that have usage.
 * Imported logs can be dated 1970 or far ahead, so what lies outside the last three years gets a bar at either end.
 */
function periodsOf(days, since, until) {
  const today = new Date();
  const recent = days.filter((day) => day >= dayOf(new Date(today - RECENT_DAYS * DAY_MS)) && day <= dayOf(today));
  const [first, last] = [since ?? recent[0] ?? dayOf(today), until ?? recent.at(-1) ?? dayOf(today)];
  const byDay = new Date(last) - new Date(first) < MOST_DAYS * DAY_MS;
  const [width, names] = byDay ? ["YYYY-MM-DD".length, DAY_NAME] : ["YYYY-MM".length, MONTH_NAME];
  const prefixes = new Set();
  for (let time = Date.parse(first); time <= Date.parse(last); time += DAY_MS) {
    prefixes.add(new Date(time).toISOString().slice(0, width));
  }
  const inRange = (day) => day >= first && day <= last;
  const periods = [...prefixes].map((prefix) => ({
    name: names.format(new Date(prefix)),
    has: (day) => day.startsWith(prefix) && inRange(day),
  }));
  if (days[0] < first) periods.unshift({ name: "Earlier", has: (day) => day < first });
  if (days.at(-1) > last) periods.push({ name: "Later", has: (day) => day > last });
  return { unit: byDay ? "day" : "month", periods };
}

/** Return round numbers from 0 to at least `peak`. */
function ticksUpTo(peak) {
  if (peak <= 0) return [0, 1];
  const power = 10 ** Math.floor(Math.log10(peak / 4));
  const step = [1, 2, 5, 10].map((each) => each * power).find((each) => peak / each <= 5);
  return Array.from({ length: Math.ceil(peak / step) + 1 }, (_, n) => n * step);
}
