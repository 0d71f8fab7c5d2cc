"""TMX 1.1 to 1.4."""

from collections.abc import Iterator

from . import markup
from .files import FilePath, opened
from .languages import LanguagePair
from .records import Unit


def read_tmx(path: FilePath, languages: LanguagePair) -> Iterator[Unit]:
    with opened(path) as file:
        for unit in markup.stream(file, "tmx", ["tu"], path):
            segments = list(unit.iter("{*}seg"))
            variants = (segment.getparent() for segment in segments)
            source, target = languages.pick(v.get(markup.XML_LANG) or v.get("lang", "") for v in variants)
            if source is None or target is None:
                yield Unit(unit.get("tuid"), [], "without both languages")
            else:
                yield Unit(unit.get("tuid"), [markup.Codes().pair(segments[source], segments[target])])
    if languages.seen and not languages.found:
        raise languages.refusal(path)
