// Building elements. A string only ever becomes a text node, so nothing stored is parsed as markup.

/** `h("a.link", { href, onclick }, "text")`. Attributes and children that are null or false are left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag || "div"), classes, rest);
}

export function svg(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, rest);
}

/** Give `element` these children in place of its own. */
export function put(element, ...children) {
  element.replaceChildren();
  return fill(element, [], [null, children]);
}

function fill(element, classes, rest) {
  for (const name of classes) if (name) element.classList.add(name);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  for (const child of rest.flat(Infinity)) if (child != null && child !== false) element.append(child);
  return element;
}

const drawnIn = new WeakMap();

/** Make `parent` show `rows`. A row is rendered again only if its `version` has changed. */
export function reconcile(parent, rows) {
  const before = drawnIn.get(parent) ?? new Map();
  const after = new Map();
  for (const { key, version, render } of rows) {
    const old = before.get(key);
    after.set(key, old && old.version === version ? old : { version, element: render() });
  }
  for (const [key, old] of before) if (after.get(key) !== old) old.element.remove();
  let next = parent.firstChild;
  for (const { element } of after.values()) {
    if (element === next) next = next.nextSibling;
    else parent.insertBefore(element, next);
  }
  drawnIn.set(parent, after);
}

/** Return a `<details>` whose body is built when it is first opened. `opened` keeps it open across renderings. */
export function fold(selector, summary, body, opened = new Set(), key = "") {
  const element = h(`details${selector}`, h("summary", icon("chevron"), summary));
  const sync = () => {
    if (element.open && element.children.length === 1) element.append(h(".fold-body", body()));
    opened[element.open ? "add" : "delete"](key);
  };
  element.open = opened.has(key);
  element.addEventListener("toggle", sync);
  sync();
  return element;
}

const RING = "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2z";
const ICONS = {
  alert: "M8 2.5l6 10.5H2zM8 6.5v3M8 11.3v.01",
  back: "M6 3L2.5 6.5 6 10M2.5 6.5H10a3.3 3.3 0 0 1 0 6.6H7",
  chart: "M3 13.5v-5M8 13.5v-11M13 13.5v-8",
  check: "M3.5 8.5l3 3 6-7",
  chevron: "M6 4l4 4-4 4",
  clock: `${RING}M8 5v3l2 1.5`,
  compact: "M2.5 8h11M8 1.5v4M6 3.5l2 2 2-2M8 14.5v-4M6 12.5l2-2 2 2",
  cross: "M4 4l8 8M12 4l-8 8",
  down: "M8 3v10M4 9l4 4 4-4",
  edit: "M3 13l.6-3L11 2.6 13.4 5 6 12.4z",
  file: "M4 2h5l3 3v9H4zM9 2v3h3",
  fork: "M4.5 5.5v5M11.5 5.5c0 3.5-7 1.5-7 5M3 4a1.5 1.5 0 1 0 3 0 1.5 1.5 0 0 0-3 0M10 4a1.5 1.5 0 1 0 3 0 1.5 1.5 0 0 0-3 0M3 12a1.5 1.5 0 1 0 3 0 1.5 1.5 0 0 0-3 0",
  help: `${RING}M6.3 6.5a1.7 1.7 0 1 1 2.5 1.5c-.5.3-.8.6-.8 1.1M8 11.2v.01`,
  inbox: "M2 9l2-6h8l2 6v4H2zM2 9h3.5l1 1.7h3l1-1.7H14",
  menu: "M2.5 4h11M2.5 8h11M2.5 12h11",
  panel: "M2 3h12v10H2zM10 3v10",
  pause: "M6 4v8M10 4v8",
  plus: "M8 3v10M3 8h10",
  search: "M7 2.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9zM10.4 10.4l3.1 3.1",
  stop: "M4 4h8v8H4z",
  tag: "M2.5 2.5h5.3l6 6-5.3 5.3-6-6zM5.5 5.5v.01",
  theme: "M13.5 9.5A5.8 5.8 0 0 1 6.5 2.5a5.8 5.8 0 1 0 7 7z",
  top: "M3.5 2.5h9M8 13.5v-8M4.5 9L8 5.5 11.5 9",
  trash: "M3 4.5h10M6.5 4.5v-2h3v2M4.5 4.5l.5 9h6l.5-9",
};

export function icon(name) {
  return svg(`svg.icon.icon-${name}`, { viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: ICONS[name] }));
}

export function iconButton(name, label, onclick) {
  return h("button.quiet.square", { type: "button", title: label, "aria-label": label, onclick }, icon(name));
}
