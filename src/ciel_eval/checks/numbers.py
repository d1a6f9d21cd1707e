"""Compares the number that an answer states, or else its last one, with the reference's."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import MAX_EMAX, MIN_EMIN, Context, Decimal, DecimalException, localcontext
from typing import NamedTuple

from ciel_eval.checks.check import Amount, CheckResult, Options, Unreadable, check

_ARITHMETIC = Context(prec=60, Emax=MAX_EMAX, Emin=MIN_EMIN)
_PI = Decimal("3.14159265358979323846264338327950288419716939937510582097494")
_SCALES = {"thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺\u2212", "0123456789-+-")

_MARKUP = re.compile(r"(?<!\d)\*\*|\*\*(?!\d)|\\!|\\left|\\right|[\u00ad\u200b-\u200f\u2060\ufeff]")
_SEPARATOR = r"(?:[,'\u2019\u00a0\u202f\u2009]|\{,\}|\\[,; ])"  # the last two are LaTeX's
_SPACE = r"[ \u00a0\u202f\u2009]"
_CURRENCY = r"(?:[A-Z]{0,2}\\?[$€£¥₹]|USD|EUR|GBP)"
_WRAPPED = re.compile(rf"<(?P<tag>su[pb])>(?P<inside>[^<]{{1,20}})</su[pb]>|\\text\{{(?P<currency>{_CURRENCY})\}}")
_BRACES = r"\{(?:[^{}]|\{(?:[^{}]|\{[^{}]{0,99}\}){0,99}\}){0,99}\}"
_EXPONENT = rf"(?:\^(?:{_BRACES}|\([^()]{{0,40}}\)|[-+\u2212]?\d+(?:\.\d+)?)|[⁻⁺]?[⁰¹²³⁴⁵⁶⁷⁸⁹]+)"
_FRACTION = rf"\\[dtc]?frac\ ?(?P<top>{_BRACES}|\d)\ ?(?P<bottom>{_BRACES}|\d)"
_CONSTANT = rf"(?:\\sqrt|√)\ ?(?P<root>{_BRACES}|\d+|\(\d+\))|(?P<pi>\\pi\b|π)"
_NUMBER = re.compile(
    rf"""
    (?P<label>{_EXPONENT}|(?<=[^\W_])_(?:\d+|\{{\w*\}})|(?<![^\W\d])(?:[ckm]?m|ft|yd|s|CO)[23](?:eq?)?\b)  # m^2, x_1
    | (?P<sign>(?:(?<![\w)%}}-])[-\u2010-\u2013\u2212]|\b[Nn]egative\ )(?:{_CURRENCY}\ ?)?
              |(?<=USD|EUR|GBP)-|(?:(?<==\ )|(?<=\{{))-\ )?
    (?=[\d.\\√π¼-¾⅐-⅞])
    (?:
        (?P<continental>[1-9]\d{{0,2}}(?:\.\d{{3}})++(?:,\d+|(?<=\.\d{{3}}\.\d{{3}})(?!\d))  # 1.234,5 and 1.234.567
                       |[1-9]\d{{0,2}}(?:{_SPACE}\d{{3}}){{1,9}},\d\d?(?!\d))                # 9 500,50
      | (?P<grouped>[1-9]\d{{0,2}}(?:(?:,\d\d){{1,9}},\d{{3}}                                # 1,00,000
                                   |(?:{_SEPARATOR}\d{{3}})+|(?:\ \d{{3}})+)(?!\d)(?:\.\d+)?)  # 1,234.5 and 9 500
      | (?P<comma>(?<!\d,)\d++,\d++(?!,\d))                                                  # 3,5 but not 1,2,3
      | (?<!/)(?:(?P<whole>\d++)\ (?=\d\d?[/\u2044]))?
        (?P<numerator>\d++)(?:[/\u2044]|\ /\ )(?P<denominator>[1-9]\d*+)(?![/.,]\d)      # 1 3/4 but not a date
      | (?P<clock>\d\d?(?::\d\d?){{1,2}})(?!\d|\.\d)                                         # 3:30 and 1:4
      | (?P<plain>(?:\d+(?:\.\d+)?|(?<![\w.])\.\d+)(?:[eE][-+]?\d{{1,3}}(?!\w))?)
    )?
    (?:\ ?(?:{_FRACTION}|(?P<glyph>[¼-¾⅐-⅞])))?
    (?:\ ?(?:{_CONSTANT})(?:/(?P<divisor>\d+))?)?
    (?P<power>(?P<ten>\ ?(?:[x*\u00d7·]|\\times|\\cdot)\ ?10)?(?P<exponent>{_EXPONENT}))?
    (?P<scale>{_SPACE}(?i:thousand|[mb]illion|trillion)\b|k\b)?
    """,
    re.VERBOSE,
)
_VALUE_GROUPS = ("continental", "grouped", "comma", "numerator", "clock", "plain", "top", "glyph", "root", "pi")
_FOOTNOTE = re.compile(r"\[\^?\d{1,2}\](?=[\s.,\[]|$)")
_STATEMENT = re.compile(
    rf"""\\boxed(?P<boxed>{_BRACES})
       | (?<!\bif\ the\ )(?<!whether\ the\ )(?<!wrong\ )(?<!incorrect\ )
         (?:\b(?:answer|respuesta(?:\ correcta|\ final)?)"?(?:\ (?:is|es|(?:would|must|should)\ be):?|\ ?[:=])
           |<answer>|^\#{{4}}(?=\ ?[-\d,.]{{1,40}}$))
         (?!\s{{0,9}}\n\s{{0,9}}\d{{1,2}}[.)]\ )\s{{0,9}}  # not the first step of a numbered list""",
    re.VERBOSE | re.IGNORECASE | re.MULTILINE,
)
_END_OF_STATEMENT = re.compile(r"""[.;!,](?=\s(?!or\b|\d)|")|\.\s|\n|</|\ \(|\ (?:because|since|porque|\u2014)\ """)
_LONGEST_STATEMENT = 80
_MOST_WORDS = 3  # beside the number, as in "about 12 dollars each"; more make a step of the working


class Number(NamedTuple):
    value: Decimal
    written: str
    short: Decimal | None = None  # the 1.5 of "1.5 million" and the 3 of "3:00", which a reference may give alone
    scale: str = ""  # "million"

    def is_near(self, other: "Number", tolerance: Decimal, query: str) -> bool:
        """Return whether the two are within the tolerance. 5 means 5 million only if the query speaks of millions."""
        pairs = [(self.value, other.value)]
        if (self.short is None) != (other.short is None) and (self.scale or other.scale) in query.lower():
            pairs.append((self.short or self.value, other.short or other.value))
        return any(_ARITHMETIC.subtract(left, right).copy_abs() <= tolerance for left, right in pairs)


def final_number(text: str) -> Number | None:
    """Return the number stated as the answer, or else the last. Raise Unreadable for a formula of unknown value."""
    text = _WRAPPED.sub(_unwrapped, _MARKUP.sub("", text))
    unmarked = _FOOTNOTE.sub(" ", text)
    match = _stated(unmarked) or _last_match(unmarked) or _last_match(text)
    if match is None:
        return None
    try:
        with localcontext(_ARITHMETIC):
            return _read(match)
    except (ValueError, DecimalException):
        raise Unreadable(f"the number is in a formula that cannot be worked out: {match[0]}") from None


def _unwrapped(match: re.Match[str]) -> str:
    return match["currency"] or f"{'^' if match['tag'] == 'sup' else '_'}{{{match['inside']}}}"


def _stated(text: str) -> re.Match[str] | None:
    """Find the number in the last box or "The answer is 12", unless that statement goes on to work something out."""
    if not (statements := list(_STATEMENT.finditer(text))):
        return None
    last = statements[-1]
    if last["boxed"]:
        return _last_match(last["boxed"])
    clause = _END_OF_STATEMENT.split(text[last.end() : last.end() + _LONGEST_STATEMENT], maxsplit=1)[0]
    numbers = _numbers(clause)
    is_brief = len(clause) < _LONGEST_STATEMENT and len(re.findall(r"[^\W\d]{2,}", clause)) <= _MOST_WORDS
    return numbers[0] if len(numbers) == 1 and is_brief and not re.search(r"\b(?:not|no)\b", clause) else None


def _numbers(text: str) -> list[re.Match[str]]:
    return [match for match in _NUMBER.finditer(text) if any(match.group(*_VALUE_GROUPS))]


def _last_match(text: str) -> re.Match[str] | None:
    numbers = _numbers(text)
    # A lone π after the result, as in "78.5, rounding π", is a remark.
    while len(numbers) > 1 and numbers[-1][0].strip() == numbers[-1]["pi"]:
        if text[max(0, numbers[-1].start() - 9) : numbers[-1].start()].rstrip(" $(\\").endswith(("=", "{", ":", " is")):
            break
        numbers.pop()
    return numbers[-1] if numbers else None


def _read(match: re.Match[str]) -> Number:
    value, short, scale = _digits(match), None, ""
    if match["top"] or match["glyph"]:
        top, bottom = match.group("top", "bottom") if match["top"] else _glyph_parts(match["glyph"])
        value = (value or 0) + _operand(top) / _operand(bottom)
    if match["root"] or match["pi"]:
        constant = _PI if match["pi"] else _operand(match["root"]).sqrt()
        value = (1 if value is None else value) * constant / Decimal(match["divisor"] or 1)
    assert value is not None
    if match["power"] and not re.search("circ|text", match["exponent"]):  # those are degrees and ordinals
        exponent = _operand(match["exponent"].lstrip("^").translate(_SUPERSCRIPTS))
        value, exponent = map(_ARITHMETIC.plus, (value, exponent))  # rounded, or a long number takes minutes
        value = value * 10**exponent if match["ten"] else value**exponent
    if match["sign"]:
        value = value.copy_negate()
    if match["scale"]:
        scale = match["scale"].strip().lower().replace("k", "thousand")
        value, short = value.scaleb(_SCALES[scale]), value
    elif match["clock"] and match["clock"].endswith(":00"):
        short = Decimal(match["clock"].partition(":")[0])
    return Number(value, match[0], short, scale)


def _digits(match: re.Match[str]) -> Decimal | None:
    if written := match["continental"] or match["comma"]:
        return Decimal(re.sub(r"[^\d,]", "", written).replace(",", "."))
    if match["grouped"]:
        return Decimal(re.sub(r"[^\d.]", "", match["grouped"]))
    if match["numerator"]:
        return Decimal(match["whole"] or 0) + Decimal(match["numerator"]) / Decimal(match["denominator"])
    if match["clock"]:  # in its smallest unit, so that 3:30 is 210
        return Decimal(sum(int(part) * 60**place for place, part in enumerate(reversed(match["clock"].split(":")))))
    return Decimal(match["plain"]) if match["plain"] else None


def _glyph_parts(glyph: str) -> list[str]:
    return unicodedata.normalize("NFKC", glyph).split("\u2044")


def _operand(text: str) -> Decimal:
    """Read a part of a fraction, a root or a power. Raise ValueError unless it is one number and nothing else."""
    inside = (text[1:-1] if text[0] in "{(" else text).strip().removeprefix("+")
    match = _NUMBER.fullmatch(inside)
    if not (match and any(match.group(*_VALUE_GROUPS))):
        raise ValueError(text)
    return _read(match).value


def _reference(reference: str, _: Options | None = None) -> Number:
    try:
        found = final_number(reference)
    except Unreadable:
        found = None
    if found is None:
        raise ValueError(f"the reference holds no number; write one in digits, or use another check: '{reference}'")
    return found


@check("reference", validate_reference=_reference, revision=1)
def number(answer: str, references: Sequence[str], query: str = "", tolerance: Amount = 0) -> CheckResult:
    """Pass when the answer states that number, or ends with it."""
    found = final_number(answer)
    if found is None:
        return CheckResult(False, "the answer holds no number")
    wanted = [_reference(reference) for reference in references]
    if any(found.is_near(target, Decimal(str(tolerance)), query) for target in wanted):
        return CheckResult(True, f"the answer's number is {found.written}")
    expected = " or ".join(target.written for target in wanted) + (f" ± {tolerance:g}" if tolerance else "")
    return CheckResult(False, f"expected {expected}, but the answer's number is {found.written}")
