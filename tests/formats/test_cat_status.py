"""The files in cat/ are model-written, after those of Trados, memoQ and Phrase."""

from pathlib import Path

import pytest

from translate.formats import fill, read_memory

from .conftest import translating

FILES = Path(__file__).with_name("cat")
CONFIRMED = [("Open the door.", "Öffnen Sie die Tür.")]


def pairs(path):
    return [(pair.source, pair.target) for pair in read_memory(path, "en", "de")]


shout = translating(str.upper)


@pytest.mark.parametrize("name", ["draft.sdlxliff", "draft.mqxliff", "draft.mxliff", "source-copy.sdlxliff"])
def test_only_confirmed_segments_are_imported(name):
    assert pairs(FILES / name) == CONFIRMED


def test_a_locked_segment_is_left_alone():
    assert fill(FILES / "locked.sdlxliff", "en", "de", shout) == ((FILES / "locked.sdlxliff").read_bytes(), 0)


@pytest.mark.parametrize(
    ("name", "written"), [("partial.sdlxliff", b"CLOSE THE WINDOW."), ("source-copy.sdlxliff", b"CHECK THE HOSE.")]
)
def test_filling_keeps_the_human_segment_a_pair_and_is_done_once(write, name, written):
    filled, count = fill(FILES / name, "en", "de", shout)
    assert count == 1 and written in filled and b'conf="Draft" origin="mt"' in filled
    assert pairs(write(name, filled)) == CONFIRMED and fill(write(name, filled), "en", "de", None) == (filled, 0)


@pytest.mark.parametrize("name", ["draft.sdlxliff", "draft.mqxliff", "draft.mxliff"])
def test_machine_output_never_inherits_a_confirmation(write, name):
    emptied = (
        (FILES / name)
        .read_text("utf-8")
        .replace(CONFIRMED[0][1], "")
        .replace("<trans-unit", '<trans-unit approved="yes"', 1)
    )
    filled, count = fill(write(name, emptied), "en", "de", shout)
    assert count == 1 and b'approved="yes"' not in filled and pairs(write(name, filled)) == []
