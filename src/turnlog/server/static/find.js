// Bringing the words of a search into sight within one row, whatever hides them.

import { h } from "./dom.js";

const WORD = /[\p{L}\p{N}\p{M}]+/gu;
// These scripts put no space between words, so a match may start anywhere.
const UNSPACED = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Hangul}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}]/u;
const MOST_MARKS = 200;
const MOST_ROUNDS = 4;

const folded = (word) => word.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();

/** Mark the words in `row` that start with one of `query`'s, opening as little as it takes. Return the first mark. */
export async function markWords(row, query) {
  const words = query.match(WORD) ?? [];
  const has = (element) => !matchesIn(element, words).next().done;
  const opened = [];
  for (let round = 0; words.length > 0 && round < MOST_ROUNDS && !has(row); round++) {
    for (const button of row.querySelectorAll(".clipped > .more")) button.click();
    for (const details of row.querySelectorAll("details:not([open])")) {
      opened.push(details);
      details.open = true;
      details.dispatchEvent(new Event("toggle")); // The browser's own comes later, and the body is needed now.
    }
    await Promise.all([...row.querySelectorAll(".loading")].map((box) => box.loaded));
  }
  for (const details of opened) details.open = has(details);
  // A search matches text that may not be drawn, such as a link's address. The row is then shown as it was.
  const matches = [];
  for (const match of matchesIn(row, words)) if (matches.push(match) === MOST_MARKS) break;
  for (const { node, start, end } of matches.toReversed()) {
    const range = new Range();
    range.setStart(node, start);
    range.setEnd(node, end);
    range.surroundContents(h("mark"));
  }
  return row.querySelector("mark");
}

/** Yield the matches in what can be read of `element`. A preview does not count, since it may cut the word off. */
function* matchesIn(element, words) {
  const [inside, starts] = [words.filter((word) => UNSPACED.test(word)), words.map(folded)];
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const node = walker.currentNode;
    if (node.parentElement.closest("header, button, h5, .peek, .preview, details:not([open]) > .fold-body")) continue;
    for (const { 0: word, index } of node.data.matchAll(WORD)) {
      const part = inside.find((each) => word.includes(each));
      const start = index + (part ? word.indexOf(part) : 0);
      if (part || starts.some((each) => folded(word).startsWith(each))) yield { node, start, end: start + (part ?? word).length };
    }
  }
}
