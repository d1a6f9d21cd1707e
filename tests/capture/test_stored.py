"""A property of the compact form in which requests are stored."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from ciel_eval.core.answer import Answer, Grade
from ciel_eval.core.provider import Reply
from ciel_eval.core.requests import ModelRequest, pieces_of
from ciel_eval.store.codec import dump_answer, encode
from ciel_eval.store.reading import load_answer

VALUES = st.one_of(st.integers(0, 1), st.lists(st.sampled_from(["a", "12", 'é"', {"b": [1]}]), max_size=4))
BODIES = st.lists(st.dictionaries(st.sampled_from("xyz"), VALUES), max_size=12)


def answer_with(bodies):
    requests = tuple(ModelRequest("chat", pieces_of(body), reply="7") for body in bodies)
    return Answer(Reply(requests=requests), Grade(True))


@settings(max_examples=40)
@given(BODIES)
def test_any_requests_come_back_as_they_were(bodies):
    stored = load_answer(json.loads(encode(dump_answer(answer_with(bodies))))).reply.requests
    assert [(list(one.body.items()), one.reply) for one in stored] == [(list(one.items()), "7") for one in bodies]
