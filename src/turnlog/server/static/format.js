// Numbers, times and short texts for people.

const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });
const DAY = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" });
const CENTS = new Intl.NumberFormat("en", { style: "currency", currency: "USD" });
const UNDER_A_CENT = new Intl.NumberFormat("en", { style: "currency", currency: "USD", maximumSignificantDigits: 2 });
const GRAPHEMES = new Intl.Segmenter();

export const short = (number) => SHORT.format(number);
export const whole = (number) => number.toLocaleString("en");
export const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
export const dollars = (amount) => (amount < 0.01 ? UNDER_A_CENT : CENTS).format(amount);
export const clock = (time) => CLOCK.format(time);
export const dateTime = (time) => `${DAY.format(time)}, ${clock(time)}`;

export function duration(ms) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(1)} s`;
  const seconds = Math.round(ms / 1000);
  if (seconds < 3600) return `${Math.floor(seconds / 60)}m ${seconds % 60}s`;
  return `${Math.floor(seconds / 3600)}h ${Math.floor((seconds % 3600) / 60)}m`;
}

export function ago(time) {
  const minutes = Math.floor((Date.now() - time) / 60_000);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes}m ago`;
  if (minutes < 24 * 60) return `${Math.floor(minutes / 60)}h ago`;
  return minutes < 7 * 24 * 60 ? `${Math.floor(minutes / (24 * 60))}d ago` : DAY.format(time);
}

/** Add up the tokens in `usage`. Reasoning is already part of the output. */
export function totalTokens(usage) {
  const parts = ["inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens"];
  return parts.reduce((sum, part) => sum + (usage?.[part] ?? 0), 0);
}

export function oneLine(text, most = 200) {
  return clip(clip(text, most * 4).replace(/\s+/g, " ").trim(), most);
}

/** Return the last place, at or before `index`, at which `text` can be cut without splitting an emoji or a letter. */
export function cutAt(text, index) {
  if (index <= 0 || index >= text.length) return Math.max(0, Math.min(index, text.length));
  return GRAPHEMES.segment(text.slice(0, index + 2)).containing(index).index;
}

export const clip = (text, most) => text.slice(0, cutAt(text, most));

/** An integer that a JavaScript number would round. It is written out with its own digits. */
class LongInteger {
  constructor(digits) {
    this.digits = digits;
  }
  valueOf() {
    return Number(this.digits);
  }
  toString() {
    return this.digits;
  }
  toJSON() {
    return JSON.rawJSON(this.digits);
  }
}

/** Parse JSON, and keep every digit of its integers. */
export function parseJson(text) {
  if (!/[:,[]\s*-?\d{16}/.test(text)) return JSON.parse(text); // A reviver makes parsing several times slower.
  return JSON.parse(text, (key, value, context) =>
    !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source) ? new LongInteger(context.source) : value,
  );
}
