// Draws one case. Text enters the page only as text nodes.

const AROUND = 120; // unchanged characters kept in view on each side of a change
const LEAST_FOLD = 200;
const INVISIBLE = /^[\s\p{Cf}]+$/u;
const SYMBOLS = { " ": "·", "\n": "↵", "\t": "→" };
const byId = (id) => document.getElementById(id);
const { cases, page: { meanings, names, redacted } } = JSON.parse(byId("data").textContent);
const number = (value) => value.toLocaleString("en");

function element(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat(2)) if (child) node.append(child);
  return node;
}

const named = (word) => names[word] ?? word;
const pill = (word) => element("span", { class: "pill", "data-is": word, title: meanings[word] ?? "" }, named(word));
const mark = (passed, ...text) => element("span", { class: "mark", "data-is": passed ? "pass" : "fail" }, passed ? "✓ " : "✗ ", text);
const block = (...content) => element("div", { class: "text", dir: "auto" }, content);
const aside = (text) => text && element("span", { class: "muted small" }, text);
const blocks = (texts = []) => texts.map((text) => block(text));
// Our label stays in front, whichever way the text after it runs.
const labelled = (label, text, after) => element("div", { class: "text labelled" }, label, " ", element("bdi", {}, text), after && [" ", after]);

// A button that stands for content until it is pressed, or until a search finds something there.
function fold(label, content) {
  const button = element("button", { class: "fold", "data-label": label, "aria-label": `Show ${label}` });
  content.hidden = true;
  content.classList.add("folded");
  button.addEventListener("click", () => {
    unfold(content);
    content.tabIndex = -1;
    content.focus({ preventScroll: true });
  });
  return [button, content];
}

function unfold(content) {
  if (content.hidden) content.previousElementSibling.remove();
  content.hidden = false;
}

function change(tag, text) {
  if (!INVISIBLE.test(text)) return element(tag, {}, text);
  const symbol = (letter) => SYMBOLS[letter] ?? `U+${letter.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;
  return element(tag, { "data-symbols": Array.from(text, symbol).join("") }, text);
}

// Long unchanged stretches are folded, so that every change is in sight.
function marked(side, tag) {
  return side.flatMap(({ text, changed }, place) => {
    if (changed) return change(tag, text);
    const letters = Array.from(text);
    const lines = (some) => some.join("").split("\n");
    const head = place === 0 ? "" : lines(letters.slice(0, AROUND)).slice(0, 3).join("\n");
    const tail = place === side.length - 1 ? "" : lines(letters.slice(-AROUND)).slice(-3).join("\n");
    const middle = text.slice(head.length, Math.max(head.length, text.length - tail.length));
    if (side.length === 1 || (middle.length < LEAST_FOLD && middle.split("\n").length < 8)) return text;
    return [head, ...fold(`${number(middle.length)} unchanged characters`, element("span", {}, middle)), tail];
  });
}

// Both texts, with what differs marked.
function compare(before, now) {
  if (!before || !now || before === now) return [before, now];
  const [left, right] = diffWords(before, now);
  return [marked(left, "del"), marked(right, "ins")];
}

function answerCard(title, answer, content, needsNoText) {
  const blank = !answer.text && !answer.error && !needsNoText;
  return element(
    "div",
    { class: "answer" },
    element("header", {}, mark(answer.passed, title), aside([answer.which, answer.used].filter(Boolean).join(" · "))),
    blank ? aside(redacted ? "redacted" : "empty") : answer.text && block(content),
    answer.written && element("details", {}, element("summary", { class: "muted small" }, "JSON, with sorted keys. Show it as written"), block(answer.written)),
    answer.error && labelled(pill("errored"), answer.error),
    (answer.findings ?? []).map(([passed, check, reason, turn, note]) =>
      element("div", { class: "small" }, labelled(mark(passed, turn && `Turn ${turn}: `, element("bdi", {}, check)), reason, aside(note))),
    ),
    aside(answer.scores?.map((score) => score.join(" ")).join(" · ")),
  );
}

function answers({ before, now, steps, judged, test }) {
  if (!now) return [];
  const [left, right] = compare(before?.text, now.text);
  const [a, b] = judged ? ["A: Before", "B: Now"] : ["Before", "Now"]; // as the judge's reason names them
  return element("div", { class: "answers" }, before && answerCard(a, before, left, steps || test), answerCard(b, now, right, steps || test));
}

function stepCell(step, call, text, isWrite) {
  const [kind, , result, failed] = step;
  if (kind !== "tool") return element("div", { class: "step" }, labelled(aside(kind === "user" ? "user" : "agent"), text));
  const outcome = failed ? mark(false) : aside("→");
  return element(
    "div",
    { class: "step" },
    labelled(isWrite ? pill("write") : aside("tool"), element("code", {}, call)),
    (result || failed) && element("div", { class: "result small" }, labelled(outcome, text)),
  );
}

function stepRow({ change = "same", write, before, now }, place, inFailedTurn) {
  // Two runs seldom say the same words, so only calls and their results are compared.
  const isCall = (before ?? now)[0] === "tool";
  const [calls, texts] = [1, 2].map((part) => [before?.[part], now?.[part]]).map((pair) => (isCall ? compare(...pair) : pair));
  const missing = (words) => element("div", { class: "step muted small" }, words);
  const cells = [before, now].map((step, side) => step && stepCell(step, calls[side], texts[side], write));
  if (change === "new") cells[0] = missing("not in the baseline");
  if (change === "gone") cells[1] = missing("no longer called");
  if (change === "moved") cells[before ? 1 : 0] = missing(before ? "moved from here" : "moved to here");
  if (change === "reworded" && !(before && now)) cells[before ? 1 : 0] = missing("no message here");
  const attributes = { class: inFailedTurn ? "step-row failed-turn" : "step-row", "data-change": change };
  return element("div", attributes, aside(`${place + 1}`), cells);
}

// The baseline's steps beside these. What is alike and far from any difference is folded.
function steps({ summary = [], rows, failed_turn: [start, stop] = [], compared }) {
  const inFailedTurn = (place) => place >= start && place < stop;
  const differs = (place) => ["changed", "gone", "new", "moved"].includes(rows[place]?.change) || inFailedTurn(place);
  const anyDiffers = rows.some((_, place) => differs(place));
  const inView = (place) => !anyDiffers || place === rows.length - 1 || [-1, 0, 1, 2].some((near) => differs(place + near));
  const drawn = [];
  let hidden = [];
  rows.forEach((row, place) => {
    const node = stepRow(row, place, inFailedTurn(place));
    if (!inView(place)) return hidden.push(node);
    drawn.push(hidden.length > 1 ? fold(`${hidden.length} steps`, element("div", {}, hidden)) : hidden, node);
    hidden = [];
  });
  const isPaired = compared && rows.some((row) => row.before || row.change);
  const heading = isPaired && element("div", { class: "step-row heading" }, element("span", {}), aside("Before"), aside("Now"));
  return [
    ...summary.map(([label, text]) => labelled(element("b", {}, `${label}:`), text)),
    compared && !isPaired && aside("The same steps as the baseline's."),
    element("div", { class: "steps" }, heading, drawn),
  ];
}

function patch(lines) {
  const line = (text) => element({ "+": "ins", "-": "del" }[text[0]] ?? "span", {}, text);
  return element("div", { class: "text patch" }, lines.map(line));
}

// What a coding agent changed in its folder, beside what it changed for the baseline.
function workspace([before, now]) {
  const file = ([heading, diff]) => [block(element("code", {}, heading)), diff && patch(diff.split("\n").map((line) => line.replace(/^@@.*/, " …")).slice(diff.startsWith("@@") ? 1 : 0))];
  const card = (title, files) => files.length > 0 && element("div", { class: "answer" }, element("b", {}, title), files.map(file));
  return element("div", { class: "answers" }, card("Before", before), card("Now", now));
}

function retrieved({ retrieval, retrieved = [] }) {
  if (!retrieval) return blocks(retrieved);
  return [
    aside(retrieval.summary),
    ...retrieval.lost.map((passage) => labelled(aside("lost"), element("del", {}, passage))),
    ...retrieved.map((passage) => (retrieval.gained.includes(passage) ? labelled(aside("gained"), element("ins", {}, passage)) : block(passage))),
  ];
}

// A picture that several cases share comes with only the first of them.
const pictures = new Map(cases.flatMap(({ files = [] }) => files.filter(({ url }) => url).map(({ sha256, url }) => [sha256, url])));

function attachment({ name, sha256, note }) {
  const picture = pictures.has(sha256) && element("img", { class: "picture", src: pictures.get(sha256), alt: name });
  return element("div", {}, picture, element("div", { class: "small" }, element("bdi", {}, name), " ", aside(note)));
}

function body(item) {
  const further = ([outcome, text, times]) => labelled(typeof outcome === "string" ? pill(outcome) : mark(outcome), text, times > 1 && aside(`(${times} times)`));
  const about = [item.critical && "critical", item.place, item.tags?.join(", ")].filter(Boolean);
  const link = element("a", { href: `#${new URLSearchParams({ case: item.id })}`, title: "The address of this case" }, element("bdi", {}, item.id));
  const fields = [
    ["Conversation", item.turns?.map(([role, text]) => labelled(aside(role), text))],
    ["Query", item.query && item.query !== item.goal && block(item.query)],
    ["Attached", item.files?.map(attachment)],
    ["Goal", item.goal && block(item.goal)],
    ["Expected", [...blocks(item.expected), ...(item.expected_calls ?? []).map((call) => block(element("code", {}, call)))]],
    ["Known failure", item.known_failure && block(item.known_failure)],
    [item.test ? "Result" : "Answer", answers(item)],
    ["Steps", item.steps && steps(item.steps)],
    ["Request", item.request && patch(item.request)],
    ["Workspace", item.workspace && workspace(item.workspace)],
    ["Judge", item.judged?.map(([outcome, reason, about]) => [labelled(pill(outcome), reason), block(aside(about))])],
    ["Read as", item.label && (item.label[1] === null ? aside("no label") : block(item.label[1]))],
    ["Evidence", item.evidence],
    ["Should find", item.passages?.map(([fate, text]) => labelled(pill(fate), text))],
    ["Retrieved ids", item.retrieved_ids && block(item.retrieved_ids)],
    ["Retrieved", retrieved(item)],
    ["Context", blocks(item.context)],
    ...(item.further ?? []).map(([title, others]) => [title, others.map(further)]),
    ["Case", element("div", {}, link, about.map((text) => [" · ", element("bdi", {}, text)]))],
  ];
  const filled = fields.filter(([, content]) => content && content.length !== 0);
  return element("dl", { class: "fields" }, filled.map(([name, content]) => [element("dt", {}, name), element("dd", {}, content)]));
}
