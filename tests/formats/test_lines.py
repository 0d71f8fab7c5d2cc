import bz2
import gzip
import io
import lzma
import os

import pytest

from translate.errors import InputError
from translate.formats import Pair, Summary, pair_id, read_aligned, read_lines


def test_only_a_line_feed_ends_a_line(write):
    path = write("a.txt", "\ufeffa\u2028b\x85c\fd\re\r\n\nlast")
    assert list(read_lines(path)) == ["a\u2028b\x85c\fd\re", "", "last"]


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("BZ2", bz2), ("xz", lzma)])
def test_compressed_files(write, suffix, module):
    data = module.compress(b"a\nb\n")
    assert list(read_lines(write(f"a.{suffix}", data))) == ["a", "b"]
    with pytest.raises(InputError, match=r"Cannot read .*cut"):
        list(read_lines(write(f"cut.{suffix}", data[:-9])))


def test_a_line_arrives_before_the_pipe_closes():
    reader, writer = os.pipe()
    with os.fdopen(reader, "rb") as stream, os.fdopen(writer, "wb", buffering=0) as feed:
        feed.write(b"first\nsec")
        assert next(read_lines(stream)) == "first"


@pytest.mark.parametrize(
    ("data", "message"),
    [(b"a\n\xe4\n", "line 2: byte 0xe4"), ("ab".encode("utf-16-le"), "NUL"), (b"a\rb\r", "carriage return")],
)
def test_other_encodings_and_line_ends_are_refused(write, data, message):
    with pytest.raises(InputError, match=rf"a\.txt.*{message}"):
        list(read_lines(write("a.txt", data)))


def test_a_long_line_is_refused_before_it_is_read():
    assert len(next(read_lines(io.BytesIO(b"a" * 2**20 + b"\r\n")))) == 2**20
    stream = io.BytesIO(b"a" * 2**23)
    with pytest.raises(InputError, match=r"line 1: .*1 MiB"):
        next(read_lines(stream))
    assert stream.tell() < 2**21


def test_aligned_files(write):
    summary = Summary()
    pairs = list(read_aligned(write("a.en", "yes\n\nno\n"), write("a.de", "ja\nx\n "), summary))
    assert pairs == [Pair(pair_id("yes", "ja"), "yes", "ja")]
    assert str(summary) == "Read 1 pair; skipped 2 units (1 without source text, 1 untranslated)."
    assert pair_id("ab", "c") != pair_id("a", "bc")


def test_aligned_files_must_exist_and_be_equally_long(write, tmp_path):
    with pytest.raises(InputError, match=r"a\.en has 3 lines but .*a\.de has 1"):
        list(read_aligned(write("a.en", "a\nb\nc\n"), write("a.de", "a\n")))
    with pytest.raises(InputError, match=r"absent\.de: No such file"):
        list(read_aligned(tmp_path / "a.en", tmp_path / "absent.de"))
