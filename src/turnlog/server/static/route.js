// What is on screen, kept in the URL's fragment: `id`, `view`, `at` (as of a seq), `seq` (a message) and `q`
// (the words to find in that message).

export const VIEWS = ["transcript", "history", "events"];

export function currentRoute() {
  const given = new URLSearchParams(location.hash.slice(1));
  const number = (name) => (/^\d{1,15}$/.test(given.get(name)) ? Number(given.get(name)) : null);
  const view = VIEWS.includes(given.get("view")) ? given.get("view") : VIEWS[0];
  return { id: given.get("id"), view, at: number("at"), seq: number("seq"), q: given.get("q") };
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
