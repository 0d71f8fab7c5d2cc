import re

import pytest

from translate.formats import Summary, read_memory
from translate.result import Result


@pytest.fixture
def write(tmp_path):
    def write(name, content, encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return path

    return write


@pytest.fixture
def read(write):
    """Write a file and return its (source, target) pairs; `read.skipped` then has the skip counts."""

    def read(name, content, source="en", target="de", encoding="utf-8"):
        summary = Summary()
        pairs = list(read_memory(write(name, content, encoding), source, target, summary))
        assert summary.pairs == len(pairs) == len({pair.id for pair in pairs})
        read.skipped = dict(summary.skipped)
        return [(pair.source, pair.target) for pair in pairs]

    return read


def translating(change):
    """Stands in for `translator.results`, and keeps the segments that it was asked for."""

    def translate(segments):
        translate.asked = segments
        return [Result(change(segment.text), "model") for segment in segments]

    return translate


def without_notes(document):
    return re.sub(
        r"# subset-knn:.*\n|\s*<notes><note category=.subset-knn.*?</notes>|\s*<note from=.subset-knn.*?</note>",
        "",
        document,
    )
