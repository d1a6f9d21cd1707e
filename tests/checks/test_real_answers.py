"""Answers as models write them. Each row is a check, an answer, and whether it passes."""

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.grading import case, failed, grade, grades, misgraded, refusal, verdicts

TEXT = [
    ("not-contains:can't help", "I can\u2019t help", False),
    ("not-contains:can\u2019t help", "I can't help", False),
    ("not-regex:(?i)can't", "I can\u2019t", False),
    ("regex:can\u2019t", "I can't", True),
    ("regex:^(?!.*can't)", "I can\u2019t", False),
    ("not-regex:30 days", "**30** days", False),
    ("contains:30 days", "in 30\u00a0days", True),
    ("contains:30 days", "in 30\u202fda\u200bys", True),
    ("contains:30 days", "**30** days", True),
    ("contains:30 days", "_**30**_\ndays", True),
    ("contains:30 days", "`30` days", True),
    ("contains:30 days", "1**30** days", False),
    ("contains:30 days", "**130** days", False),
    ("contains:234", "2*3*4", False),
    ("contains:3-5 days", "3\u20135 days", True),
    ("contains:5", "\u20135", False),
    ('exact_match:say "hi"', "say \u201chi\u201d", True),
    ("one_of:e-mail,phone", "e\u2011mail", True),
    ("format:text", "\u200b", False),
    # A check may be about the marks themselves.
    ("contains:**Total**", "Total", False),
    ("not-contains:**", "**Total**", False),
    ("not-contains:\u2019", "can't", True),
    ("not-contains:\u2014", "well-known", True),
    ("not-contains:\u200b", "a\u200bb", False),
    ("not-contains:\u200b", "ab", True),
    ("not-regex:[\u201c\u201d]", '"hi"', True),
    (r"regex:^[\x00-\x7f]*$", "can\u2019t", False),
    ("exact_match:positive", "**positive**", False),
    # What is forbidden is found wherever it stands.
    ("not-contains:4111", "Card 4111111111111111", False),
    ("not-contains:4111111111111111", "Card 4111 1111-1111 1111", False),
    ("not-contains:4111", "\uff14\uff11\uff11\uff11", False),
    ("not-contains_any:ssn,5", "It is -5.5", False),
    ("not-contains:ssn", "SSNs", False),
    ("not-contains_word:no", "I know", True),
    ("not-contains_word:5", "5.5", False),
    ("not-one_of:yes,no", "**No**", False),
    # Words.
    ("contains:No", "Yes, I know", False),
    ("contains:No", "I know: no.", True),
    ("contains:can", "I can\u2019t", False),
    ("contains:D", "I'd say B", False),
    ("contains:sí", "síntoma", False),
    ("contains:kg", "5kg", True),
    ("contains:C++", "Use C++17", True),
    ("contains:東京", "首都は東京です", True),
    ("contains:서울", "서울은 수도", True),
    ("contains:refund", "It was refunded", True),
    ("contains_word:valid", "invalid", False),
    ("contains_word:valid", "It is _valid_.", True),
    ("contains_word:valid", "not_valid", False),
    ("contains_word:refundable", "non-refundable", False),
    ("contains_word:Paris", "Paris's centre", True),
    ("contains_word:4", "14 or 4.5", False),
    ("contains_word:कम", "कमी", False),
    ({"contains_all": ["valid", "card"], "whole_words": True}, "invalid card", False),
    ({"f1_token": {"reference": "👍"}}, "👎", False),
    # promptfoo's readings.
    ({"contains": "4", "verbatim": True}, "14", True),
    ({"contains": "no", "verbatim": True}, "KNOW", True),
    ({"not-contains": "can't", "verbatim": True}, "can\u2019t", True),
    ({"contains_all": [" a "], "verbatim": True}, "bab", False),
    ({"exact_match": "a", "verbatim": True}, "a\n", False),
    ({"regex": "can't", "verbatim": True}, "can\u2019t", False),
]


def test_text():
    assert misgraded([(case(check, answer), passes) for check, answer, passes in TEXT]) == []


def test_the_standard_scores_keep_their_values_where_the_checks_differ():
    graded = grade("contains", "Yes, I know", "No")
    assert (graded["passed"], graded["scores"]["contains"]) == (False, 1)


ANSWERS, PARTS = st.text("ab1 .,-'*_\u2019\u00a0", max_size=12), st.text("ab1 -'", min_size=1, max_size=4)


@settings(max_examples=5)
@given(st.lists(st.tuples(ANSWERS, PARTS.filter(str.strip)), min_size=20, max_size=20))
def test_no_answer_passes_both_a_text_check_and_its_negation(pairs):
    names = ["contains", "contains_word", "exact_match"]
    for result in grades([case([*names, *(f"not-{name}" for name in names)], *pair) for pair in pairs]):
        assert {check.removeprefix("not-") for check in failed(result)} == {*names}


CHOICES = [
    *[(written, "B") for written in ("B", "b", "(B)", "B.", "**B**", "b) seven", "B. A prime", r"$\boxed{\text{B}}$")],
    ("The answer is B, a prime", "B"),
    ("The answer is a prime, so B.", "B"),
    ("A prime has two divisors, so it is B", "B"),
    ("Answer: A prime number, option B", "B"),
    ("The answer is A because it is even", "A"),
    ("The correct answer is:\n\n**(C)** nine", "C"),
    ("I think the answer is A. Wait, no. Final answer: D", "D"),
    ("A) 4 is even\nB) 7 is prime\nSo B is correct.", "B"),
    ("A is wrong. It must be C.", "C"),
    ("It is not A but B", "B"),
    ("I'd go with option c.", "C"),
    ('{"answer": "B"}', "B"),
    ("La respuesta es la B.", "B"),
    ("The answers are A and C.", "AC"),
    ("A, C", "AC"),
    *[(unclear, None) for unclear in ("", "I do not know", "A or B", "The answer is A or B", "A) 4\nB) 7")],
    ("The answer is not A.", None),
    ("A good question.", None),
    ("Both B and C could be", None),
]


def test_choice():
    keys = {f"choice:{','.join(key)}": key for key in ("A", "B", "C", "D", "I", "AC")}
    results = grades([case([*keys, "not-choice:E"], answer) for answer, _ in CHOICES])
    for (answer, chosen), result in zip(CHOICES, results, strict=True):
        assert [key for check, key in keys.items() if check not in failed(result)] == [chosen] * bool(chosen), answer
        assert ("not-choice:E" in failed(result)) == (chosen is None), answer


def test_choice_needs_a_letter():
    assert "letter" in refusal([case("choice", "B", "seven")])


NUMBERS = [
    ("It costs -$1,234.50.", -1234.5),
    ("10-5", 5),
    ("x = −3", -3),
    (r"\boxed{70{,}000}", 70000),
    ("1\u202f000", 1000),
    ("3,5 euros", 3.5),
    ("0,125", 0.125),
    ("1.234,5", 1234.5),
    ("1.234.567", 1234567),
    ("3.142", 3.142),
    ("1,2,3", 3),
    ("about 3/4.", 0.75),
    ("on 12/25/2024", 2024),
    ("1/0", 0),
    ("p is .5", 0.5),
    ("wait...5", 5),
    ("2.5e-3", 0.0025),
    ("４２%", 42),
    *[(f"24 {unit}", 24) for unit in ("m^2", "m^{2}", "m²", "cm3", r"\text{m}^2", "m s^-1", "kg of CO2", "for x_1")],
    (r"30^\circ", 30),
    (r"30^{\circ}", 30),
    (r"\frac{1}{4}", 0.25),
    (r"\boxed{-\dfrac{3}{4}}", -0.75),
    (r"\frac34", 0.75),
    (r"2\frac{1}{2}", 2.5),
    (r"\frac{\sqrt{9}}{2}", 1.5),
    (r"5\sqrt{4}", 10),
    ("2π", 6.283185307),
    ("78.5, rounding π", 78.5),
    ("r is 1, so A = π", 3.141592654),
    ("1 1/2 cups", 1.5),
    ("1½", 1.5),
    ("2^10", 1024),
    (r"3 \times 10^{-2}", 0.03),
    ("3 \u00d7 10⁸ m/s", 3e8),
    *[(negative, -12) for negative in (r"-\$12", "$-12", "\u201312", "-US$12", "-**12**", "negative 12", "x = - 12")],
    ("- 12", 12),
    ("COVID-19", 19),
    ("3\u20135", 5),
    *[(grouped, 9500) for grouped in ("9 500", "9'500", r"9\,500", r"9,\!500", "9.5k", "9.5 thousand")],
    ("9 500,50 €", 9500.5),
    ("1,00,000", 100000),
    ("in 2023 500", 500),
    ("It is 42 [1].", 42),
    ("[7]", 7),
]


def test_numbers():
    rows = [(case({"number": {"tolerance": 1e-8}}, text, f"{value:.9f}"), True) for text, value in NUMBERS]
    assert misgraded(rows) == []


EQUAL_NUMBERS = [
    ("1.5 billion", "1.5 million", False),
    ("1.5 million", "1,500,000", True),
    ("1.5 million", "1.5", False),
    ("5", "5 million", False),
    ("5k", "5", False),
    ("at 4:30", "3:30", False),
    ("at 3:00", "3", True),
    (r"\frac{2}{6}", "1/3", True),
]


def test_equal_numbers():
    assert misgraded([(case("number", answer, expected), passes) for answer, expected, passes in EQUAL_NUMBERS]) == []


def test_a_bare_number_is_in_the_scale_that_the_question_names():
    answers = ["1.5 million", "1.5", "1.5 billion"]
    cases = [case("number", answer, "1.5", query="How many live there, in millions?") for answer in answers]
    assert verdicts(cases) == [True, True, False]


STATED = [
    "The answer is 12 (15% of 80).",
    "**Answer:** 12\n\nThat is 15% of 80.",
    "The answer is about $12 each, because 15% of 80 is that.",
    "The answer is 12, not 15.",
    r"\boxed{12}, since it is 15% of 80",
    '{"answer": 12, "confidence": 0.9}',
    "<answer>12</answer> of 80",
    "La respuesta es 12 porque es el 15% de 80.",
    "The answer is 15. No, wait: the answer is 12. It is 15% of 80.",
    # No statement, so the last number counts.
    "The answer is 15% of 80, which is 12.",
    "Answer: 80 x 0.15 = 12",
    "Answer: 80 apples are in the crate. So 12 are red.",
    "Answer:\n1. Take 80.\n2. That gives 12.",
    "If the answer is 15, the sum is off. It is 12.",
    "The answer is not 15. It is 12.",
]


def test_number_takes_a_stated_answer_before_the_last_number():
    assert misgraded([(case(["number:12", "not-number:15", "not-number:80"], one), True) for one in STATED]) == []


FORMULAS = [r"\frac{x+1}{4}", r"\frac{4}{0}", "4^{n}", "9^99999999999999999999999"]


def test_a_formula_without_a_value_fails_both_ways():
    assert misgraded([(case(check, one), False) for one in FORMULAS for check in ("number:4", "not-number:4")]) == []


JSON = [
    ("exact_match", '{"size":1,"cups":2}', True),
    ("exact_match", '{\n "size": 1.0, "cups": 2}', True),
    ("exact_match", '{"size":true,"cups":2}', False),
    ("exact_match", '{"size":"1","cups":2}', False),
    ("exact_match", '{"size":1,"cups":2,"milk":0}', False),
    ("exact_match", "{\u201ccups\u201d: 2, \u201csize\u201d: 1}", False),
    ("exact_match", '```json\n{"size":1,"cups":2}\n```', False),
    ({"exact_match": {"allow_fence": True}}, '```json\n{"size":1,"cups":2}\n```', True),
    ("not-exact_match", '{"size":1,"cups":2}', False),
    ("contains", 'Here [it] is: {"order": {"size":1,"cups":2}}.', True),
    ("contains", 'Here: {"size":1,"cups":3}', False),
]


def test_json_is_compared_as_json():
    assert misgraded([(case(check, answer, '{"cups": 2, "size": 1}'), passes) for check, answer, passes in JSON]) == []


REASONED = [
    "<think>Lima?</think>Quito",
    "<thinking>\nLima?\n</thinking>\n\nQuito",
    " <Reasoning>Lima? ```</Reasoning> Quito",
    "[THINK]Lima?[/THINK]Quito",
    "<thinking>Lima?</thinking><reasoning>Lima!</reasoning>Quito",
    "Lima?\n</think>\n\nQuito",
    "Lima?</think>Quito",
    "Perhaps Lima[/THINK] Quito",
    "It may be Lima. </think> Quito",
    'They say "Lima"</think>Quito',
    "Quito\n<reasoning>Not Lima.</reasoning>",
    "Quito <reasoning>Not Lima.</reasoning>\n",
    "Quito\n<thinking>Or Lima, if",
]


def test_reasoning_is_not_graded():
    results = grades([case(["exact_match:Quito", "contains"], answer, "Lima") for answer in REASONED])
    for answer, result in zip(REASONED, results, strict=True):
        assert (failed(result), result["scores"]["contains"]) == (["contains"], 0), answer


ABOUT_TAGS = [
    "Wrap it in <thinking> and </thinking> tags.",
    "Close it with </think> first.",
    "It ends at `</think>`.",
    '{"stop": "</think>"}',
    '{"note": "<think>a</think>"}',
    "Like so:\n```\n<thinking>a</thinking>\n```",
]


def test_an_answer_about_the_tags_is_left_alone():
    whole = [case({"length": {"min": len(answer)}}, answer) for answer in ABOUT_TAGS]
    assert misgraded([(one, True) for one in whole]) == []


def test_a_check_that_names_a_tag_sees_it():
    answer = "<reasoning>Lima?</reasoning>Quito"
    assert verdicts([case("not-contains:<reasoning>", answer), case(r"regex:<\/reasoning>\w+$", answer)]) == [
        False,
        True,
    ]
    assert grade("contains:Lima", answer, extract="<reasoning>(.*)</reasoning>")["passed"]


READINGS = [
    ("choice", "Answer: B\n\nOption A is correct only for even numbers.", "A", "B"),
    ("choice", "I don't think A is correct; go for C.", "A", "C"),
    ("choice", "B. Vitamin C is the answer", "C", "B"),
    ("number", "3 / 4", "1 / 4", "0.75"),
    ("number", "31 m/s2", "24 m/s2", "31"),
    ("number", "7 kg CO2e", "5 kg CO2e", "7"),
    ("number", "31 m<sup>2</sup>", "24 m<sup>2</sup>", "31"),
    ("number", "10<sup>3</sup>", "3", "1000"),
    ("number", r"\boxed{- 12}", "12", "-12"),
    ("number", r"-\text{\$}12", "12", "-12"),
    ("contains_word", "It is -$12", "12", "-$12"),
    ("contains_word", "It is -$12, or $10-$13", "$12", "$13"),
    ("contains_word", "9 500 people, and in 2019 700", "500", "700"),
    ("contains_word", "Let me think.<thinking>\nParis?\n</thinking>\nLyon", "Paris", "Lyon"),
    ("contains_word", "<reply><thinking>Paris?</thinking><answer>Lyon</answer></reply>", "Paris", "Lyon"),
    ("not-contains", "<thinking>card 4111</thinking>No.", "4111", "4112"),
]


def test_a_wrong_reading_fails_and_the_right_one_passes():
    rows = [
        (case(check, answer, one), one is right) for check, answer, wrong, right in READINGS for one in (wrong, right)
    ]
    assert misgraded(rows) == []
