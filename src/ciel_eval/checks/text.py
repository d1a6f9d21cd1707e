"""Checks on the answer's text."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Annotated, Literal

from ciel_eval.checks import scores
from ciel_eval.checks.check import CheckResult, Count, Options, Texts, Unreadable, check
from ciel_eval.checks.matching import Pattern, equals, holds, plain, read_pattern, readable
from ciel_eval.checks.structured import as_structure, holds_json, json, read_answer, same_json
from ciel_eval.core.provider import Runtime

_SENTIMENTS = ("POSITIVO", "NEGATIVO", "NEUTRO")
_TOKENS_SHOWN = 10


@check("reference")
def exact_match(
    answer: str,
    references: Sequence[str],
    case_sensitive: bool = False,
    verbatim: bool = False,
    allow_fence: bool = False,
    _negated: bool = False,
) -> CheckResult:
    """Pass when the answer equals the text."""
    same_text = partial(equals, case_sensitive=case_sensitive, forbidden=_negated)
    fault = ""
    for reference in references:
        if verbatim:
            is_same = answer == reference if case_sensitive else answer.lower() == reference.lower()
        elif (structure := as_structure(reference)) is None:
            is_same = same_text(answer, reference)
        else:
            try:
                is_same = same_json(read_answer(answer, allow_fence or _negated), structure, same_text)
            except ValueError as error:
                is_same, fault = _negated and same_text(answer, reference), str(error)
        if is_same:
            return CheckResult(True, f"the answer is '{reference}'")
    return CheckResult(False, fault or f"the answer is not {_listed(references, 'or')}")


accuracy = exact_match  # its name in a golden set


@check("labels")
def one_of(answer: str, labels: Texts, case_sensitive: bool = False, _negated: bool = False) -> CheckResult:
    """Pass when the answer equals one of the labels."""
    return exact_match(answer, labels, case_sensitive, _negated=_negated)


def _not_blank(reference: str, options: Options) -> None:
    if not (reference if options.get("verbatim") else reference.strip()):
        raise ValueError("every answer contains a blank text; give the text to look for")


def _search(summary: str, *, every: bool = False, words: bool = False, lists: bool = False) -> object:
    """Make one of the four `contains` checks, which differ in little but their defaults."""

    @check("reference", validate_reference=_not_blank, lists=lists)
    def search(
        answer: str,
        references: Sequence[str],
        case_sensitive: bool = False,
        whole_words: bool = words,
        verbatim: bool = False,
        _negated: bool = False,
    ) -> CheckResult:
        def is_found(part: str) -> bool:
            if verbatim:
                return part in answer if case_sensitive else part.lower() in answer.lower()
            if holds(answer, part, case_sensitive=case_sensitive, whole_words=whole_words, forbidden=_negated):
                return True
            structure = as_structure(part)
            same_text = partial(equals, case_sensitive=case_sensitive, forbidden=_negated)
            return structure is not None and holds_json(answer, structure, same_text)

        found = list(filter(is_found, references))
        missing = [part for part in references if part not in found]
        if found and not (every and missing):
            return CheckResult(True, f"the answer contains {_listed(found, 'and')}")
        is_hidden = not verbatim and any(scores.contains(answer, part) for part in missing) and not case_sensitive
        detail = ", except inside another word" if is_hidden else ""
        return CheckResult(False, f"the answer does not contain {_listed(missing, 'or')}{detail}")

    search.__doc__ = summary
    return search


contains = _search("Pass when the answer holds the text, even inside a word unless it has three letters or fewer.")
contains_word = _search("Pass when the answer holds the text as whole words: `invalid` lacks `valid`.", words=True)
contains_any = _search("Pass when the answer holds one of the texts.", lists=True)
contains_all = _search("Pass when the answer holds all of the texts.", lists=True, every=True)


@check("pattern", always_passes=lambda options: options["pattern"].matches_everything())
def regex(
    answer: str, pattern: Annotated[Pattern, read_pattern], verbatim: bool = False, _negated: bool = False
) -> CheckResult:
    """Pass when the pattern matches somewhere in the answer."""
    match = pattern.first(answer) if verbatim else pattern.find(answer, forbidden=_negated)
    if match is None:
        return CheckResult(False, "nothing in the answer matches the pattern")
    return CheckResult(True, f"the pattern matches '{match}'")


_LATEX = re.compile(r"\\(?:text|textbf|mathrm|mathbf)\{([^{}]*)\}|\$|\\[()]")
_AND = r"(?: ?[,&/] ?(?:and |or )?| and | or )"
_ONLY_LETTERS = re.compile(
    r"(?i)[(\[]?[a-z][)\]]?(?:(?: ?[,&/] ?(?:and |or )?| and | or | )[(\[]?[a-z][)\]]?){0,25}[.:]?"
)
# "A" and "I" are also words, and so is any letter in lower case: those count only where no sentence goes on.
_NO_SENTENCE = r"(?= *(?:[^\w ]|$)| (?:because|since|as|is|was|and|or|which|seems|would|porque|es)\b)"
_LETTER = rf"(?<![\w'/-])(?<!\w\.)(?:[B-HJ-Z]|[AI]{_NO_SENTENCE}|[a-z](?=[)\]}}]|[.,]?$|[.,]\s))(?![\w'+#]|[-.]\w)"
_LETTERS = rf"[(\[]?{_LETTER}[)\]]?(?:{_AND}[(\[]?{_LETTER}[)\]]?){{0,25}}"
_OPTION = r"(?i:(?:option|choice|letter|la opción|opción|la) )?"
_DOUBTED = r"(?i:(?:is |was |would be |seems |are )?(?:not\b|wrong|incorrect|false)|isn't|can't|cannot)"
_IS_RIGHT = r"(?i:(?:is|are) (?:the )?(?:correct|right|best|answer)\b(?! (?:only|if|when|unless)\b))"
_STATED = re.compile(
    rf"""(?i:\b(?<!wrong\ )(?<!incorrect\ )
          (?:answers?|(?:correct|best|right|final|my)\ (?:option|choice)s?|respuesta(?:\ correcta)?)"?
          (?:(?:\ (?:is|are|es|(?:would|must|should)\ be)):?|\ ?[:=-])
        |\bI(?:'d|'ll|\ would|\ will)?\ (?:choose|pick|select|go\ with)|\\boxed\{{|<answer>)
        \s{{0,9}}["']?(?-x:{_OPTION}(?P<after>{_LETTERS}))
      |(?-x:(?P<before>{_LETTERS}) {_IS_RIGHT})""",
    re.VERBOSE | re.MULTILINE,
)
_NO_CHOICE = re.compile(
    r"(?:(?i:(?:not|n't) (?:think|believe)(?: that)?(?: option)?)"
    r"|(?m:^)\(?[A-Z][.):] (?!Option|Choice|So|Thus)[A-Z]\w+) \Z"
)
_LABELLED_LINE = re.compile(r"(?m)^[ -]{0,9}\(?([A-Za-z])(?:[):]|\.(?!\w)|$)")
_MENTION = re.compile(
    rf"(?P<denied>(?i:(?:not|n't)(?: be|(?: think| believe)(?: that)?)? ){_OPTION}\(?)?"
    rf"(?=[A-Z])(?P<letter>{_LETTER})(?P<doubted>\)? {_DOUBTED})?"
)


def _letters(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"\b[A-Z]\b", text.upper()))


def _is_letter(reference: str, _: Options) -> None:
    if not _ONLY_LETTERS.fullmatch(reference.strip()):
        raise ValueError(f"the reference must be an option's letter, such as B, or several as A,C: '{reference}'")


@check("reference", validate_reference=_is_letter)
def choice(answer: str, references: Sequence[str]) -> CheckResult:
    """Pass when the answer chooses that option."""
    chosen = _chosen(readable(_LATEX.sub(lambda match: match[1] or "", answer)).strip())
    shown = " and ".join(sorted(chosen))
    if chosen in map(_letters, references):
        return CheckResult(True, f"the answer chooses {shown}")
    return CheckResult(False, f"expected {' or '.join(references)}, but the answer chooses {shown}")


def _chosen(text: str) -> frozenset[str]:
    """Return the last stated choice; or else the only label that starts a line; or else the only letter."""
    stated = [match["after"] or match["before"] for match in _STATED.finditer(text) if not _is_aside(match)]
    if stated or _ONLY_LETTERS.fullmatch(text):
        written = stated[-1] if stated else text
        if not re.search(r"(?i) or |/", written):
            return _letters(written)
    else:
        mentions = list(_MENTION.finditer(text))
        rejected = {match["letter"] for match in mentions if match["denied"] or match["doubted"]}
        labels = {label.upper() for label in _LABELLED_LINE.findall(text)}
        if len(letters := (labels or {match["letter"] for match in mentions}) - rejected) == 1:
            return frozenset(letters)
    raise Unreadable("the answer makes no clear choice; ask the model to end with 'Answer: LETTER'")


def _is_aside(match: re.Match[str]) -> bool:
    """Return whether the match makes no choice, as in "I don't think A is correct" or "B. Vitamin A is the answer"."""
    return bool(match["before"] and _NO_CHOICE.search(match.string[max(0, match.start() - 40) : match.start()]))


def _has_bounds(options: Options, _: Runtime) -> Options:
    if not options.keys() & {"min", "max"}:
        raise ValueError("give it a 'min' or a 'max', as in length:200 or {name: length, min: 5, unit: words}")
    if "max" in options and options.get("min", 0) > options["max"]:
        raise ValueError("'min' is above 'max', so no answer can pass; swap them")
    return options


@check("max", prepare=_has_bounds, always_passes=lambda options: options == {"min": 0})
def length(
    answer: str, min: Count = 0, max: Count | None = None, unit: Literal["chars", "words"] = "chars"
) -> CheckResult:
    """Pass when the answer's length is within the bounds."""
    size = len(answer.split() if unit == "words" else unicodedata.normalize("NFC", answer.strip()))
    fact = f"the answer's length in {'words' if unit == 'words' else 'characters'} is {size:,}"
    if size < min:
        return CheckResult(False, f"{fact}, under {min:,}")
    if max is not None and size > max:
        return CheckResult(False, f"{fact}, over {max:,}")
    return CheckResult(True, fact)


def _read_format(value: object) -> str:
    name = str(value).strip()
    if name.lower() not in ("json", "text") and name.upper() not in _SENTIMENTS:
        raise ValueError(f"must be json, text, {', '.join(_SENTIMENTS)}, not '{name}'; for other labels use one_of:A,B")
    return name.lower()


@check("kind")
def format(answer: str, kind: Annotated[str, _read_format] = "text", allow_fence: bool = False) -> CheckResult:
    """Pass when the answer is `json`, `text` that is not empty, or any of `POSITIVO`, `NEGATIVO` and `NEUTRO`."""
    if kind == "json":
        return json(answer, allow_fence)
    if kind == "text":
        has_text = bool(plain(answer).strip())
        return CheckResult(has_text, "the answer holds text" if has_text else "the answer is empty")
    return exact_match(answer, _SENTIMENTS)


@check("threshold", graded=True)
def f1_token(answer: str, references: Sequence[str]) -> CheckResult:
    """Pass when the overlap of words with the reference reaches the threshold."""
    score, closest = max((scores.f1_token(answer, reference), reference) for reference in references)
    if score and not scores.tokens(closest):  # any two texts without tokens score 1, even two different emoji
        return exact_match(answer, references)._replace(score=score)
    return CheckResult(None, _lacking("the answer", answer, closest), score)


@check("threshold", graded=True)
def faithfulness(answer: str, context: str) -> CheckResult:
    """Pass when the share of the answer's words that the context has reaches the threshold."""
    return CheckResult(None, _lacking("the context", context, answer), scores.faithfulness(answer, context))


@check("threshold", graded=True)
def context_relevance(query: str, context: str) -> CheckResult:
    """Pass when the share of the context's words that the query has reaches the threshold."""
    return CheckResult(None, "", scores.context_relevance(query, context))


@check("threshold", graded=True)
def answer_relevance(answer: str, query: str) -> CheckResult:
    """Pass when the answer takes up enough of the query's words to reach the threshold."""
    return CheckResult(None, "", scores.answer_relevance(answer, query))


def _lacking(name: str, text: str, wanted: str) -> str:
    present = scores.tokens(text)
    missing = [token for token in scores.tokens(wanted) if token not in present]
    more = ", ..." if len(missing) > _TOKENS_SHOWN else ""
    return f"{name} lacks: {', '.join(missing[:_TOKENS_SHOWN])}{more}" if missing else ""


def _listed(texts: Iterable[str], conjunction: str) -> str:
    return f" {conjunction} ".join([f"'{text}'" for text in texts])
