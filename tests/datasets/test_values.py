import pytest

from ciel_eval.core.values import read_bool, read_number, read_share, read_whole


@pytest.mark.parametrize(
    ("words", "value"),
    [("true True YES y on 1 pass x Sí si VERDADERO", True), ("false FALSE No n off 0 fail falso", False)],
)
def test_every_spelling_of_a_boolean(words, value):
    assert {read_bool(f" {word} ") for word in words.split()} == {value}
    assert read_bool(value) is value


def test_numbers_and_shares():
    assert [read_share(written) for written in ("60%", " 60 % ", "0.6", 0.6, ".6", "6e-1")] == [0.6] * 6
    assert (read_number("-2.5"), read_number("150%", 0, percent=True), read_whole(" +7 ", 0, 7)) == (-2.5, 1.5, 7)


@pytest.mark.parametrize(
    ("read", "written"),
    [
        *((read_bool, written) for written in ("", "maybe", None, 2)),
        *((read_share, written) for written in ("60", "101%", "-1%", "nan", "%", "0,6", True)),
        *((read_number, written) for written in ("inf", "1e999", "5%", "", [1])),
        *((read_whole, written) for written in ("1.5", "1e3", True, "9" * 5000)),
        (lambda written: read_whole(written, 1, 3), "4"),
    ],
)
def test_a_bad_value_is_refused_in_one_short_line(read, written):
    with pytest.raises(ValueError, match=r"^must be .{1,60}, not '.{0,60}'$"):
        read(written)
