// A word-level diff, by Myers's algorithm.

const MOST_EDITS = 2000; // past this, all between the common opening and ending counts as changed
const segmenter = Intl.Segmenter && new Intl.Segmenter(undefined, { granularity: "word" });

// Each word with the space before it. A last, empty word holds the space at the end.
function words(text) {
  // The segmenter also finds the words of scripts that have no spaces.
  const parts = segmenter ? Array.from(segmenter.segment(text), (part) => part.segment) : text.split(/(\s+)/);
  const found = [];
  let space = "";
  for (const part of parts) {
    if (part.trim() === "") space += part;
    else {
      found.push({ space, word: part });
      space = "";
    }
  }
  return [...found, { space, word: "" }];
}

// The places [i, j] at which the two lists hold the same word, in order.
function commonWords(a, b) {
  let start = 0;
  let end = 0;
  const shorter = Math.min(a.length, b.length);
  while (start < shorter && a[start] === b[start]) start++;
  while (start + end < shorter && a.at(-1 - end) === b.at(-1 - end)) end++;
  const middle = shortestEdit(a.slice(start, a.length - end), b.slice(start, b.length - end));
  return [
    ...Array.from({ length: start }, (_, place) => [place, place]),
    ...middle.map(([i, j]) => [start + i, start + j]),
    ...Array.from({ length: end }, (_, place) => [a.length - end + place, b.length - end + place]),
  ];
}

function shortestEdit(a, b) {
  // furthest[edits][k + edits] is how far into `a` that many edits get on the diagonal k = i - j.
  const furthest = [];
  const reach = (edits, k) => furthest[edits]?.[k + edits] ?? -1;
  const previous = (edits, k) => (reach(edits - 1, k - 1) < reach(edits - 1, k + 1) ? k + 1 : k - 1);
  const firstAt = (edits, k) => {
    const from = previous(edits, k);
    return edits && reach(edits - 1, from) + (from < k);
  };
  const goal = a.length - b.length;
  while (reach(furthest.length - 1, goal) < a.length) {
    const edits = furthest.length;
    if (edits > MOST_EDITS) return [];
    const row = new Int32Array(2 * edits + 1).fill(-1);
    for (let k = -edits; k <= edits; k += 2) {
      let i = firstAt(edits, k);
      while (i < a.length && i - k < b.length && a[i] === b[i - k]) i++;
      row[k + edits] = i;
    }
    furthest.push(row);
  }
  const pairs = [];
  for (let edits = furthest.length - 1, k = goal; edits >= 0; k = previous(edits--, k)) {
    for (let i = reach(edits, k) - 1; i >= firstAt(edits, k); i--) pairs.push([i, i - k]);
  }
  return pairs.reverse();
}

function stretches(list, other, partners) {
  const joined = [];
  const add = (text, changed) => {
    if (joined.at(-1)?.changed === changed) joined.at(-1).text += text;
    else if (text) joined.push({ text, changed });
  };
  list.forEach(({ space, word }, place) => {
    const partner = partners.get(place);
    const before = place === 0 ? -1 : partners.get(place - 1);
    // A space has changed inside a changed stretch, or where it is all that differs between the same two words.
    const inside = partner === undefined && before === undefined;
    add(space, inside || (partner === before + 1 && other[partner].space !== space));
    if (word) add(word, partner === undefined);
  });
  return joined;
}

// Each side as a list of {text, changed}.
function diffWords(before, now) {
  const [a, b] = [words(before), words(now)];
  const pairs = commonWords(...[a, b].map((list) => list.map(({ word }) => word)));
  return [stretches(a, b, new Map(pairs)), stretches(b, a, new Map(pairs.map(([i, j]) => [j, i])))];
}
