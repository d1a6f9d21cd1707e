import shutil

import pytest

from ciel_eval import UsageError
from tests.support.usercode import conversation

pytestmark = pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")


@pytest.fixture
def answers(ask):
    def answers(source, cases, target="bot.mjs:answer", **settings):
        ask.write(target.partition(":")[0], source)
        return ask.all(cases, target=target, concurrency=1, **settings)

    return answers


@pytest.mark.parametrize(
    ("target", "source"),
    [
        ("bot.mjs:answer", "let n = 0; export async function answer(q) { return q + ++n }"),
        ("bot.mjs", "let n = 0; export default async function* (q) { yield q; yield String(++n) }"),
        ("bot.cjs:bot.ask", "module.exports = Object.assign({}, { bot: { n: 0, ask(q) { return q + ++this.n } } })"),
    ],
)
def test_one_process_answers_every_case(answers, target, source):
    assert [result.response for result in answers(source, ["é", "a\u2028b"], target)] == ["é1", "a\u2028b2"]


def test_prints_do_no_harm_and_fields_are_read_as_for_python(answers):
    source = """
        import { writeSync } from "node:fs";
        console.log("loading");
        export function answer(query, { vars, messages }) {
          console.log(query); writeSync(1, "no line end");
          return { text: `${query} ${vars.k} ${messages.length}`, context: [{ id: 1n, text: "p" }], tool_calls: [] };
        }
    """
    (one,) = answers(source, [conversation("Hi", "Hello", "why?", vars={"k": "v"})])
    assert (one.response, one.retrieved, one.context_ids, one.reports_tools) == ("why? v 3", ["p"], ["1"], True)


@pytest.mark.parametrize(
    ("act", "said"),
    [("throw new TypeError('bad')", "TypeError: bad"), ("process.exit(7)", "code 7"), ("for (;;);", "timed out")],
)
def test_a_failure_costs_one_case(answers, act, said):
    source = f"export function answer(q) {{ if (q == 'fail') {{ {act} }} return q }}"
    failed, following = answers(source, ["fail", "next"], timeout=1)
    assert (said in failed.error, following.response) == (True, "next")


@pytest.mark.parametrize(("source", "said"), [("export const other = 1", "no function"), ("import 'gone'", "gone")])
def test_a_function_that_cannot_be_imported_is_a_usage_error(answers, source, said):
    with pytest.raises(UsageError, match=said):
        answers(source, ["q"])


def test_options_with_a_default_are_seen_and_a_response_is_no_answer(answers):
    source = "export const answer = (query, { messages } = {}) => query === 'web' ? new Response('a') : query"
    plain, web = answers(source, [conversation("Hi", "Hello", "why?"), "web"])
    assert (plain.response, "Response" in web.error) == ("why?", True)
