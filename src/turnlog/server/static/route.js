// What is on screen, kept in the URL's fragment: `id`, `view`, `at` (as of a seq), `seq` (a message) and `q`
// (the words to find in that message). In place of a session there can be a `page`, with choices of its own.

export const VIEWS = ["transcript", "history", "events"];

export function currentRoute() {
  const given = new URLSearchParams(location.hash.slice(1));
  const number = (name) => (/^\d{1,15}$/.test(given.get(name)) ? Number(given.get(name)) : null);
  const view = VIEWS.includes(given.get("view")) ? given.get("view") : VIEWS[0];
  const texts = Object.fromEntries(["id", "q", "page", "range", "by", "measure"].map((name) => [name, given.get(name)]));
  return { ...texts, view, at: number("at"), seq: number("seq") };
}

export function href(route) {
  const shown = ([name, value]) =>
    value != null && !(name === "view" && value === VIEWS[0]) && !(name === "q" && route.seq == null);
  return `#${new URLSearchParams(Object.entries(route).filter(shown))}`;
}

export function go(route, { replace = false } = {}) {
  if (replace) location.replace(href(route));
  else location.hash = href(route);
}
