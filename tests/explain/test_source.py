"""Finding a request's text in the source."""

import pytest

from ciel_eval.explain.source import Source

TEXT = "Tell Ada Lovelace that refunds take 30 days, and don't guess."
WRITTEN = {
    "f-string": 'x = 1\nP = f"Hi.\\nTell {user.name} that refunds take {DAYS} days, and don\'t guess.\\n"',
    "subscript": 'x = 1\nP = f"""Tell {user[\'name\']} that refunds take {days:d} days, and don\'t guess."""',
    "template literal": "p = `Hi.\n  Tell ${first + ' ' + last} that refunds take 30 days, and don't guess.`",
    "object": "go(\n{ role: 'system', content: `Tell ${name} that refunds take 30 days, and don't guess.` })",
    "adjacent": 'P = (\n  f"Tell {name} that "\n  f"refunds take {days} days, "\n  \'and don\\\'t guess.\'\n)',
    "plus": 'var p =\n  "Tell " + user.name() + " that refunds take " +\n  days + " days, and don\'t guess.";',
    "list": 'lines = ["Hi.",\n  "Tell Ada Lovelace that refunds",\n  "take 30 days, and don\'t guess."]',
    "printf": 'p := fmt.Sprintf(\n"Tell %s that refunds take %d days, and don\'t guess.", name, days)',
    "folded YAML": "system: >\n  Tell {{ name }} that refunds\n  take 30 days, and don't\n  guess.\nmodel: m\n",
    "quoted YAML": "model: m\nsystem: 'Tell $name that refunds take 30 days, and don''t guess.'",
    "Markdown": "# Rules\r\n- Tell Ada Lovelace that **refunds** take 30 days,\r\n  and don't guess.\r\n",
    "JSON": '{\n"system": "Hi.\\nTell \\u0041da Lovelace that refunds take 30 days, and don\'t guess."}',
}


@pytest.mark.parametrize("kind", WRITTEN)
def test_a_line_is_found_however_it_is_written(kind):
    assert Source({"other.py": "refunds = take(30, days)", "app": WRITTEN[kind]}).find(TEXT) == ("app", 2)


@pytest.mark.parametrize(
    "content",
    [
        "",
        '"Tell Ada Lovelace that refunds take 14 days, and don\'t guess."',
        '"Tell Ada Lovelace that refunds take 30 days."',
        '"Never Tell Ada Lovelace that refunds take 30 days, and don\'t guess."',
        'f"{a} that refunds {b}"',
        'f"{prompt}"',
    ],
)
def test_no_line_is_guessed_for_a_text_that_is_not_there(content):
    assert Source({"app.py": content}).find(TEXT) is None


def test_a_text_without_spaces_and_strings_joined_without_one_are_found():
    source = Source(
        {"app.py": 'A = f"请用{language}简短地回答问题。"\nB = ("Read the history"\n"It is fine to greet.")'}
    )
    assert source.find("请用中文简短地回答问题。") == ("app.py", 1)
    assert source.find("Read the historyIt is fine to greet.") == ("app.py", 2)


def test_a_rewording_is_placed_at_the_word_that_changed():
    source = Source({"app.py": WRITTEN["list"]})
    assert source.find(TEXT, was=TEXT.replace("30", "14")) == ("app.py", 3)


def test_a_line_that_code_puts_together_is_found_by_its_changed_sentence():
    source = Source({"app.py": 'p = "You sell bicycles. "\nif rude:\n    p += "Never say please."'})
    assert source.find("You sell bicycles. Never say please.", was="You sell bicycles.") == ("app.py", 3)


def test_a_changed_value_is_placed_where_it_is_set():
    old = 'DAYS = 30\n\nP = f"Refunds take {DAYS} days at most."'
    source = Source({"app.py": old.replace("30", "14")}, {"app.py": old})
    assert source.find("Refunds take 14 days at most.", was="Refunds take 30 days at most.") == ("app.py", 1)


def test_equal_lines_are_told_apart_by_the_diff_or_their_neighbours_or_not_at_all():
    files = {"a.py": '"You sell bicycles."\n"Always be brief."', "b.py": '"You repair boats."\n"Always be brief."'}
    assert Source(files).find("Always be brief.") is None
    assert Source(files).find("Always be brief.", near=["You repair boats."]) == ("b.py", 2)
    assert Source(files, {"a.py": '"You sell bicycles."'}).find("Always be brief.") == ("a.py", 2)
    assert Source({"a.py": files["a.py"], "tests/b.py": files["b.py"]}).find("Always be brief.") == ("a.py", 2)


def test_a_removed_line_is_placed_only_by_the_diff():
    old = 'P = """You sell bicycles.\nQuote {kind} numbers exactly.\nBe kind."""\n'
    new = "import os\n" + old.replace("Quote {kind} numbers exactly.\n", "")
    assert Source({"app.py": new}, {"app.py": old}).find_removed("Quote all numbers exactly.") == ("app.py", 3)
    assert Source({"app.py": new}).find_removed("Quote all numbers exactly.") is None
    assert Source({"app.py": new}, {"app.py": old}).find_removed("You sell bicycles.") is None  # it is still there


def test_a_value_is_placed_only_on_a_changed_line():
    old = 'from t import find, refund\nJUDGE = "gpt-5"\nMODEL = "gpt-5"\ntools = [find, refund]\nmaxTokens = 9\nn = 0\n'
    new = 'from t import find\nJUDGE = "gpt-5"\nMODEL = "gpt-5-nano"\ntools = [find]\nmaxTokens = 1\nn = 1\n'
    source = Source({"app.py": new}, {"app.py": old})
    assert source.find_value("gpt-5-nano") == ("app.py", 3)
    assert source.find_value("gpt-5") is None
    assert source.find_value("1", "max_tokens") == ("app.py", 5)
    assert source.find_value("1", "temperature") is None
    assert source.find_removed_value("refund", "tool") == ("app.py", 4)
    assert source.find_removed_value("find", "tool") is None


def test_a_template_with_few_words_is_believed_only_on_an_edited_line():
    old, text = 'x = 1\nP = f"Our policy: {POLICY}"\n', "Our policy: Orders can be returned within 30 days."
    new = old.replace('f"', '"')
    assert Source({"app.py": old}).find(text) is None
    assert Source({"app.py": new}, {"app.py": old}).find_removed(text) == ("app.py", 2)
    assert Source({"app.py": new}).find("Our policy: {POLICY}") == ("app.py", 2)


@pytest.mark.parametrize("quoting", ["README.md", "../docs/tutorial.md", "tests/test_app.py"])
def test_a_file_that_quotes_the_filled_in_line_does_not_take_its_place(quoting):
    assert Source({"app.py": WRITTEN["f-string"], quoting: TEXT}).find(TEXT) == ("app.py", 2)


def test_documentation_is_named_only_where_it_was_edited_or_holds_prompts():
    assert Source({"docs/policy.md": TEXT}).find(TEXT) is None
    assert Source({"docs/policy.md": TEXT}, {"docs/policy.md": "Hello"}).find(TEXT) == ("docs/policy.md", 1)
    assert Source({"docs/prompts/a.md": TEXT}).find(TEXT) == ("docs/prompts/a.md", 1)
