// The list of cases: its filters, its search and its address. A case is drawn in full only when it is opened.

const PAGE = matchMedia("(max-width: 700px)").matches ? 10 : 100; // on a phone the metrics follow the cases
const PREVIEW = 200;
const FILTERS = [
  "all", "broken", "dropped", "errored", "unconfirmed", "drifted", "flaky", "fixed", "unconfirmed fix", "added", "edited", "removed",
  "loss", "not judged", "win", "tie", "failing", "passing", "not planted",
];
const list = byId("list");
const tags = [...new Set(cases.flatMap((item) => item.tags ?? []))].sort();
const isOf = (item, kind) => kind === "all" || item.kinds.includes(kind);
const kinds = [...new Set([...FILTERS, ...cases.flatMap((item) => item.kinds)])].filter(
  (kind) => kind !== "still failing" && cases.some((item) => isOf(item, kind)),
);
let view; // what the address says: {show, tag, label, answered, search, case}, each empty when it is not set
let terms = []; // words and phrases
let matches = [];
let followedCell; // the link in the confusion matrix to which Back returns

// Text as a search compares it: with no letter case, accents, invisible marks or typographic punctuation.
function plain(text) {
  return text
    .replace(/[‘’‚‛ʼ´`]/g, "'")
    .replace(/[“”„«»]/g, '"')
    .normalize("NFKD")
    .replace(/[‐-―−]/g, "-")
    .replace(/[\u0300-\u036f\u064b-\u065f\p{Cf}]/gu, "")
    .toLowerCase()
    .replaceAll("ς", "σ");
}

// The [start, end] of each match in the text as it is written, in order and not overlapping.
function findTerms(text) {
  if (!terms.some((term) => plain(text).includes(term))) return [];
  let folded = "";
  const places = []; // for each folded character, the [start, end] of the one that it came from
  for (const { 0: letter, index } of text.matchAll(/\P{M}\p{M}*|\p{M}+/gu)) {
    folded += plain(letter);
    while (places.length < folded.length) places.push([index, index + letter.length]);
  }
  const found = terms.flatMap((term) => {
    const spans = [];
    for (let at = folded.indexOf(term); at >= 0; at = folded.indexOf(term, at + term.length)) {
      spans.push([places[at][0], places[at + term.length - 1][1]]);
    }
    return spans;
  });
  const joined = [];
  for (const [start, end] of found.sort((a, b) => a[0] - b[0])) {
    if (start <= joined.at(-1)?.[1]) joined.at(-1)[1] = Math.max(end, joined.at(-1)[1]);
    else joined.push([start, end]);
  }
  return joined;
}

function markTerms(root) {
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  const texts = [];
  while (terms.length && walker.nextNode()) texts.push(walker.currentNode);
  for (const text of texts.filter((node) => !node.parentElement.closest("dt, .pill, header"))) {
    for (const [start, end] of findTerms(text.data).reverse()) {
      text.splitText(end);
      const match = text.splitText(start);
      match.replaceWith(element("mark", {}, match.data));
      for (let part = text; (part = part.parentElement.closest(".folded")); ) unfold(part);
    }
  }
  return root;
}

const strings = (value) => (typeof value === "string" ? value : value && typeof value === "object" ? Object.values(value).flatMap(strings) : []);
const flattened = (value) => strings([value]).map((text) => plain(text).replace(/\s+/g, " ")).join("\n");

// A check words its reason alike for every case, so reasons are searched only when that is asked for.
const reasons = (item) => (item.reasons ??= flattened([item.now?.findings, item.before?.findings]));

function searchable(item) {
  const said = (answer) => [answer?.text, answer?.error];
  const { id, query, expected, tags, turns, context, retrieved, now, before, further = [], steps } = item;
  const texts = [id, query, expected, tags, turns, context, retrieved, said(now), said(before), further.map(([, others]) => others)];
  texts.push(steps?.rows.map((row) => [row.before?.slice(1), row.now?.slice(1)]), item.goal, item.expected_calls, item.known_failure, item.judged, item.retrieved_ids, item.request);
  return (item.searchable ??= flattened(texts));
}

// The start of the text, or else the part that the search found.
function preview(text = "") {
  const start = findTerms(text)[0]?.[0] ?? 0;
  return start < 40 ? text.slice(0, PREVIEW) : `…${Array.from(text.slice(start - 20, start + PREVIEW)).slice(1).join("")}`;
}

function row(item) {
  const summary = element(
    "summary",
    {},
    pill(item.kinds[0]),
    element("code", { dir: "auto", class: item.query ? "" : "wide" }, item.critical && element("span", { class: "mark", "data-is": "fail", title: "critical" }, "! "), item.id),
    item.query && element("span", { dir: "auto" }, preview(item.query)),
    element("span", { class: "muted", dir: "auto" }, preview(item.now?.error ?? item.steps?.summary?.[0].join(": ") ?? (item.now?.text || item.now?.findings?.[0][2]))),
  );
  const details = element("details", { class: "case" }, markTerms(summary));
  details.draw = () => details.childElementCount === 1 && details.append(markTerms(body(item)));
  details.addEventListener("toggle", details.draw);
  summary.addEventListener("click", () => {
    if (!details.open || view.case === item.id) remember({ case: details.open ? "" : item.id }, { replace: true });
  });
  return details;
}

function showMore(size = PAGE) {
  const start = list.childElementCount;
  for (const item of matches.slice(start, start + size)) list.append(row(item));
  const shown = list.childElementCount;
  byId("more").hidden = shown === matches.length;
  byId("shown").textContent = shown ? `Showing ${number(shown)} of ${number(matches.length)}` : "No case matches.";
  return list.children[start];
}

// A cell of the confusion matrix holds the cases that are in it, and those that it has lost.
const inCell = ({ labels = [] }) => !view.label || labels.some(([right, given]) => right === view.label && (given ?? "") === view.answered);

function notify(...sentences) {
  byId("notice").textContent = sentences.filter(Boolean).join(" ");
}

function drawList() {
  const parts = Array.from(plain(view.search).matchAll(/(why:)?(?:"([^"]*)"?|(\S*))/g), ([, why, phrase, word]) => ({
    source: why ? reasons : searchable,
    term: (phrase ?? word).trim().replace(/\s+/g, " "),
  })).filter(({ term }) => term);
  terms = parts.map(({ term }) => term);
  const wanted = terms.join(" ");
  const rank = (item) => (plain(item.id) === wanted ? 0 : plain(item.id).includes(wanted) ? 1 : 2);
  const picked = cases.filter((item) => inCell(item) && (!view.tag || item.tags?.includes(view.tag)));
  const found = picked.filter((item) => parts.every(({ source, term }) => source(item).includes(term)));
  const withReasons = picked.filter((item) => parts.every(({ source, term }) => source(item).includes(term) || reasons(item).includes(term)));
  const more = withReasons.length - found.length;
  notify(more > 0 && `In ${number(more)} more, only a check’s reason matches. Put why: before a word to search those.`);
  matches = found.filter((item) => isOf(item, view.show || "all"));
  if (wanted) matches = matches.map((item) => [rank(item), item]).sort((a, b) => a[0] - b[0]).map(([, item]) => item);
  for (const button of byId("kinds").children) {
    button.setAttribute("aria-pressed", button.dataset.is === (view.show || "all"));
    button.lastChild.textContent = number(found.filter((item) => isOf(item, button.dataset.is)).length);
  }
  byId("cell").hidden = !view.label;
  byId("cell").textContent = `${view.label} → ${view.answered || "no label"} ✕`;
  list.replaceChildren();
  showMore();
}

function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  const known = (name, values) => (values.includes(given.get(name)) ? given.get(name) : "");
  const free = ["label", "answered", "search", "case"].map((name) => [name, given.get(name) ?? ""]);
  return { show: known("show", kinds), tag: known("tag", tags), ...Object.fromEntries(free) };
}

const addressOf = (state) => `#${new URLSearchParams(Object.entries(state).filter(([, value]) => value))}`;

function remember(changes, { replace = false } = {}) {
  view = { ...view, ...changes };
  try {
    history[replace ? "replaceState" : "pushState"](null, "", addressOf(view));
  } catch {
    // A sandboxed frame may not change its address. The list still works.
  }
}

function filter(changes, options) {
  remember({ ...changes, case: "" }, options);
  drawList();
}

// A sentence for each thing that the address names and that is not shown.
function unmet(place) {
  const given = new URLSearchParams(location.hash.slice(1));
  const exists = cases.some((item) => item.id === view.case);
  return [
    given.get("show") && !view.show && `No case of this run is “${given.get("show")}”, so that filter is off.`,
    given.get("tag") && !view.tag && `No case of this run has the tag “${given.get("tag")}”, so that filter is off.`,
    view.label && !cases.some(inCell) && `No case of this run has the label “${view.label}” with that answer.`,
    view.case && place < 0 && (exists ? `The filters hide the case “${view.case}”.` : `This run has no case “${view.case}”.`),
  ].filter(Boolean);
}

// The address is the truth, also after Back, when a browser restores the controls by itself.
function followAddress() {
  const left = view;
  view = readAddress();
  byId("tag").selectedIndex = tags.indexOf(view.tag) + 1;
  byId("search").value = view.search;
  drawList();
  const place = matches.findIndex((item) => item.id === view.case);
  if (place >= PAGE) showMore(place + 1 - PAGE);
  const missing = unmet(place);
  if (missing.length) notify(...missing);
  const isCalm = ["passing", "fixed", "unconfirmed fix", "win", "tie"].includes(matches[0]?.kinds[0]);
  const first = place < 0 && !missing.length && !isCalm ? 0 : place;
  const details = list.children[first];
  if (details) {
    details.draw();
    details.open = true;
  }
  if (missing.length) {
    byId("cases").scrollIntoView();
  } else if (place >= 0) {
    details.firstElementChild.focus({ preventScroll: true });
    details.scrollIntoView();
  } else if (view.label) {
    byId("cell").focus({ preventScroll: true });
    byId("cases").scrollIntoView();
  } else if (left?.label && followedCell) {
    byId("matrix").scrollIntoView();
    followedCell.focus();
  }
}

function sortMatrix() {
  const key = byId("order").value;
  const rows = document.querySelector("#matrix tbody");
  rows.append(...Array.from(rows.children).sort((a, b) => (key === "name" ? a.dataset.name.localeCompare(b.dataset.name) : a.dataset[key] - b.dataset[key])));
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("select")) return;
  const typing = event.target === byId("search");
  const current = event.target.closest(".case");
  const arrows = event.target.matches(".case > summary") || typing;
  let next;
  if (event.key === "/" && !typing) next = byId("search");
  else if ((event.key === "j" && !typing) || (event.key === "ArrowDown" && arrows)) {
    next = (current ? (current.nextElementSibling ?? showMore()) : list.firstElementChild)?.firstElementChild;
  } else if ((event.key === "k" && !typing) || (event.key === "ArrowUp" && arrows)) {
    next = current?.previousElementSibling?.firstElementChild;
  }
  if (next) {
    event.preventDefault();
    next.focus();
  }
}

for (const tag of tags) byId("tag").append(element("option", {}, tag));
for (const kind of kinds) {
  const label = `${named(kind)[0].toUpperCase()}${named(kind).slice(1)} `;
  const button = element("button", { "data-is": kind, title: meanings[kind] ?? "" }, label, element("b", {}));
  button.addEventListener("click", () => filter({ show: kind === "all" ? "" : kind }));
  byId("kinds").append(button);
}
byId("tag").hidden = tags.length === 0;
byId("tag").addEventListener("change", () => filter({ tag: tags[byId("tag").selectedIndex - 1] ?? "" }));
// One search is one step back, however many keys it took.
byId("search").addEventListener("input", () => filter({ search: byId("search").value }, { replace: view.search !== "" }));
byId("cell").addEventListener("click", () => {
  filter({ label: "", answered: "" });
  byId("kinds").firstElementChild.focus();
});
byId("more").addEventListener("click", () => showMore().firstElementChild.focus());
byId("order")?.addEventListener("change", sortMatrix);
byId("matrix")?.addEventListener("click", (event) => (followedCell = event.target.closest("a") ?? followedCell));
document.addEventListener("keydown", onKey);
addEventListener("hashchange", followAddress);
history.scrollRestoration = "manual"; // or a reload would scroll away from the address's case
followAddress();
