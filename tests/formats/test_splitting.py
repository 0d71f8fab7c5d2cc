import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from translate.text import placeholders, split


def within(limit):
    return lambda piece: len(piece) <= limit


@pytest.mark.parametrize(
    ("text", "limit", "pieces"),
    [
        (" \n", 99, []),
        ("  Stop. Try again.\n", 99, ["Stop.", "Try again."]),
        ("Max. Size", 99, ["Max. Size"]),
        ("Setup . . . . . . 17", 99, ["Setup", "17"]),
        ("Stop. Try again.", 12, ["Stop.", "Try again."]),
        ("It failed. Try again? Press %s.", 99, ["It failed.", "Try again?", "Press %s."]),
        ("1. Take approx. 5 mg of file.Name", 99, ["1. Take approx. 5 mg of file.Name"]),
        ("Use version %d.%d of Tools ▸ Macros", 99, ["Use version %d.%d of Tools ▸ Macros"]),
        ("<b>It failed. Try again.</b>", 99, ["<b>It failed. Try again.</b>"]),
        ("Usage:\r\n\r\n  run it", 99, ["Usage:", "run it"]),
        ("The line is\nwrapped here.", 99, ["The line is\nwrapped here."]),
        ("<p>It ends.</p> <p>It starts.</p>", 20, ["<p>It ends.</p>", "<p>It starts.</p>"]),
        ("if it rains a lot, we stay in", 20, ["if it rains a lot,", "we stay in"]),
        ("abcdefgh", 4, ["abcd", "efgh"]),
        ('go <a title="One. Two">', 5, ["go", '<a title="One. Two">']),
    ],
)
def test_pieces(text, limit, pieces):
    parts = split(text, "en", within(limit))
    assert parts.pieces == pieces
    assert parts.join(pieces, "de") == text


def test_a_paragraph_is_split_though_it_fits():
    sentence = "The printer needs more paper before it can go on."
    assert split(" ".join([sentence] * 8), "en-US", within(9999)).pieces == [sentence] * 8


def test_spaces_between_sentences_follow_the_target_language():
    assert split("雨です。寒いです。", "ja", within(99)).join(["Rain.", "Cold."], "en") == "Rain. Cold."
    assert split("It rains. It is cold.", "en", within(12)).join(["雨。", "寒い。"], "ja") == "雨。寒い。"


def test_the_work_is_linear_in_the_text():
    def asked(words):
        lengths = []
        split("word " * words, "en", lambda piece: lengths.append(len(piece)) or len(piece) < 500)
        return sum(lengths)

    assert asked(40_000) < 12 * asked(4_000)


PARTS = ["Word", "a", " ", ". ", ", ", "\n", "\t", "\u2028", "%s", "{a: b. C}", "<a b>", "</a>", '"', "?"]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(PARTS), max_size=40).map("".join), st.integers(9, 40))
def test_nothing_is_lost_and_every_piece_fits(text, limit):
    parts = split(text, "en", within(limit))
    assert parts.join(parts.pieces, "en") == text
    assert all(piece == piece.strip() and 0 < len(piece) <= limit for piece in parts.pieces)
    assert [found for piece in parts.pieces for found in placeholders(piece)] == placeholders(text)
