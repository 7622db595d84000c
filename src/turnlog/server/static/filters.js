// What is typed in the box above the list: words, `label:NAME=VALUE` and `tag:NAME`. Quotes keep spaces in a term.

const TERM = /(?:"(?:[^"\\]|\\.)*"?|\S)+/g;
const QUOTED = /"((?:[^"\\]|\\.)*)"?/g;
const FILTER = /^(?:(label):(.+=.*)|(tag):(.+))$/s;

/** Return the `label` and `tag` filters, and the rest as it was typed (`text`) and without its quotes (`words`). */
export function parseFilter(typed) {
  const found = { label: [], tag: [], text: [], words: [] };
  for (const term of typed.match(TERM) ?? []) {
    const plain = term.replace(QUOTED, (_, inside) => inside.replace(/\\(.)/g, "$1"));
    const [kind, value] = FILTER.exec(plain)?.slice(1).filter(Boolean) ?? [];
    if (kind) {
      found[kind].push(value);
    } else {
      found.text.push(term);
      found.words.push(plain);
    }
  }
  return { ...found, text: found.text.join(" "), words: found.words.join(" ").trim() };
}

/** Return the term that filters by this tag or label. */
export function filterTerm(kind, value) {
  return `${kind}:${/[\s"]/.test(value) ? `"${value.replace(/["\\]/g, "\\$&")}"` : value}`;
}
