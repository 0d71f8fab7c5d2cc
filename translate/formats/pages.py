"""HTML: text and the attributes that people read are translated where they stand, and all other bytes stay."""

import html
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from html.parser import HTMLParser
from itertools import accumulate, groupby, pairwise

from translate.result import Result
from translate.text import Segment, accelerators
from translate.text.cuts import spliced

from .codes import Inline, with_codes
from .drafts import Draft, Filling, Record, Translate
from .files import FilePath, read_text
from .languages import LanguagePair


def _names(names: str) -> frozenset[str]:
    return frozenset(names.split())


_INLINE = _names(
    "a abbr b bdi bdo big cite data del dfn em font i ins mark q s small span strike strong sub sup time u"
)
_INLINE_WHOLE = _names("code kbd samp tt var svg math img input wbr")  # A word of the sentence, but not translated.
_UNTRANSLATED = _names("script style pre textarea code kbd samp tt var svg math")
_VOID = _names("area base br col embed hr img input link meta source track wbr")
_ENDED_BY_NEXT = _names("p li dt dd td th tr option")
_READ = _names("alt title placeholder label aria-label aria-description aria-placeholder")
_DESCRIBING = re.compile(r"(?:og:|twitter:)?(?:description|title)|keywords")
_ATTRIBUTE = re.compile(r"""([^\s/>="']++)(?:\s*+=\s*+("[^"]*+"|'[^']*+'|[^\s>]++))?""")
_SPACE = " \t\r\n\f"
_FORMATS = accelerators.declared("")


@dataclass(eq=False)
class _Token:
    kind: str  # "start", "end", "text", or "whole" for what is copied as it is
    start: int
    tag: str = ""
    attributes: dict[str, str | None] = field(default_factory=dict)
    end: int = 0
    partner: int | None = None  # Where its end tag is, in its run.


class _Tokens(HTMLParser):
    """Cuts a page into tokens. An element that is not to be translated becomes one."""

    def __init__(self, page: str) -> None:
        super().__init__()
        self._lines = [0, *accumulate(len(line) + 1 for line in page.split("\n"))]
        self._open, self._within = Counter[str](), Counter[str]()  # Outside and inside such an element.
        self._left = ""  # Its name.
        self.tokens: list[_Token] = []
        self.feed(page)  # Not `close`, which takes quadratic time on broken tags.
        if self.rawdata:
            self._add("whole" if self.rawdata.startswith("<") else "text")
        for token, following in pairwise([*self.tokens, _Token("", len(page))]):
            token.end = following.start

    def _add(self, kind: str, tag: str = "", attributes: dict[str, str | None] | None = None) -> None:
        line, column = self.getpos()
        if not self._left:
            self.tokens.append(_Token(kind, self._lines[line - 1] + column, tag, attributes or {}))

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._add("whole" if _opts_out(dict(attrs)) else "start", tag, dict(attrs))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if self._left == tag and tag in _ENDED_BY_NEXT and not self._within.keys() & {"ul", "ol", "dl", "table"}:
            self._left = ""
        if tag in _VOID:
            self.handle_startendtag(tag, attrs)
        elif self._left:
            self._within[tag] += 1
        elif tag in _UNTRANSLATED or _opts_out(dict(attrs)):
            self._add("start" if tag == "textarea" and not _opts_out(dict(attrs)) else "whole", tag, dict(attrs))
            self._left, self._within = tag, Counter([tag])
        else:
            self._add("start", tag, dict(attrs))
            self._open[tag] += 1

    def handle_endtag(self, tag: str) -> None:
        if self._left and self._within[tag]:
            self._within[tag] -= 1
            self._left = self._left if self._within[self._left] else ""
            return
        if self._open[tag]:
            self._open[tag] -= 1
            self._left = ""
        self._add("end", tag)

    def handle_data(self, data: str) -> None:
        self._add("text")

    def handle_comment(self, data: str) -> None:
        self._add("whole", "wbr")

    handle_pi = unknown_decl = handle_comment

    def parse_marked_section(self, i: int, report: bool = True) -> int:
        """As a browser does. Python's own fails an assertion on a section that it does not know."""
        if self.rawdata.startswith("<![CDATA[", i):
            return super().parse_marked_section(i, report)
        return self.parse_bogus_comment(i)

    def handle_decl(self, decl: str) -> None:
        self._add("whole", "!")


def _opts_out(attributes: dict[str, str | None]) -> bool:
    return (attributes.get("translate") or "").lower() == "no" or "notranslate" in (
        attributes.get("class") or ""
    ).split()


def _is_read(token: _Token, name: str) -> bool:
    own = {key: (value or "").lower() for key, value in token.attributes.items()}
    if name == "content":
        return token.tag == "meta" and bool(_DESCRIBING.fullmatch(own.get("name") or own.get("property", "")))
    # A named button sends its value to the server.
    button = token.tag == "input" and own.get("type") in ("submit", "button", "reset") and "name" not in own
    return name in _READ or (name == "value" and button)


def _escaped(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;").replace("\xa0", "&nbsp;")


class Page:
    """The segments of an HTML page or fragment: its sentences with their inline tags, and then its attributes."""

    def __init__(self, page: str, target_lang: str) -> None:
        self._page, self._lang, self._tokens = page, target_lang, _Tokens(page).tokens
        inline = (list(run) for within, run in groupby(self._tokens, self._is_inline) if within)
        self._passages = [passage for run in inline for passage in self._in_run(run)]
        self._attributes = [found for token in self._tokens if token.kind == "start" for found in self._read(token)]
        texts = ["".join(part.text for part in parts) for _, parts in self._passages]
        texts += [text for *_, text in self._attributes]
        self.segments = [Segment(text.strip(_SPACE), formats=_FORMATS) for text in texts]
        self.starts = [span[0] for span, _ in self._passages] + [span[0] for _, span, _ in self._attributes]

    def written(self, translations: Sequence[str]) -> str:
        changed = [new if new != old.text else None for old, new in zip(self.segments, translations, strict=True)]
        tags: dict[_Token, list[tuple[tuple[int, int], str]]] = {}
        for (token, span, _), new in zip(self._attributes, changed[len(self._passages) :], strict=True):
            tags.setdefault(token, []).extend([(span, f'"{html.escape(new)}"')] if new else [])
        for token in (token for token in self._tokens if token.tag == "html" and token.kind == "start"):
            spans = [span for name, span in self._values(token) if name in ("lang", "xml:lang")]
            tags.setdefault(token, []).extend((span, f'"{html.escape(self._lang)}"') for span in spans)

        def tag(token: _Token) -> str:
            edits = [((a - token.start, b - token.start), new) for (a, b), new in sorted(tags.get(token, ()))]
            return spliced(self._page[token.start : token.end], edits)

        edits, inside = [], set[_Token]()
        for (span, parts), new in zip(self._passages, changed, strict=False):
            if new:
                placed = [(p.element and p.element[p.edge == "end"], p.text) for p in with_codes(new, parts)]
                edits.append((span, "".join(tag(token) if token else _escaped(text) for token, text in placed)))
                inside.update(token for token, _ in placed)
        edits += [((token.start, token.end), tag(token)) for token in tags if token not in inside]
        return spliced(self._page, sorted(edits))

    @staticmethod
    def _is_inline(token: _Token) -> bool:
        return token.kind == "text" or token.tag in _INLINE or token.tag in _INLINE_WHOLE

    def _text(self, token: _Token) -> str:
        return re.sub(f"[{_SPACE}]+", " ", html.unescape(self._page[token.start : token.end]))

    def _in_run(self, run: list[_Token]) -> Iterator[tuple[tuple[int, int], list[Inline]]]:
        """Elements with no words between them, such as a menu's links, are passages of their own."""
        unclosed: list[int] = []
        for at, token in enumerate(run):
            if token.kind == "start" and token.tag in _INLINE:
                unclosed.append(at)
            elif token.kind == "end" and unclosed and run[unclosed[-1]].tag == token.tag:
                run[unclosed.pop()].partner = at
        ranges = [(0, len(run))]
        while ranges:
            (at, end), own = ranges.pop(), []
            while at < end:
                own.append(at)
                at = (run[at].partner or at) + 1
            if any(run[at].kind == "text" and any(map(str.isalpha, self._text(run[at]))) for at in own):
                kept = [at for at in own if run[at].partner or self._is_word(run[at])]
                yield self._passage(run, kept[0], run[kept[-1]].partner or kept[-1])
            else:
                ranges += [(at + 1, partner) for at in reversed(own) if (partner := run[at].partner)]

    def _is_word(self, token: _Token) -> bool:
        return bool(self._text(token).strip()) if token.kind == "text" else token.kind == "whole" and token.tag != "wbr"

    def _passage(self, run: list[_Token], first: int, last: int) -> tuple[tuple[int, int], list[Inline]]:
        parts, closers = [], {}
        for at, token in enumerate(run[first : last + 1], first):
            name = f"g{at - first}" if token.attributes else token.tag
            if token.kind == "text":
                parts.append(Inline(self._text(token)))
            elif token.partner:
                parts.append(Inline(f"<{name}>", pair := (token, run[token.partner]), "start"))
                closers[token.partner] = Inline(f"</{name}>", pair, "end")
            else:
                parts.append(closers.get(at) or Inline(f"<x{at - first}/>", (token,)))
        raw = self._page[(start := run[first].start) : (end := run[last].end)]
        return (end - len(raw.lstrip(_SPACE)), start + len(raw.rstrip(_SPACE))), parts

    def _values(self, token: _Token) -> Iterator[tuple[str, tuple[int, int]]]:
        """Where the values of a start tag's attributes are, with their quotes."""
        end = (
            token.start + len(self._page[token.start : token.end].partition(">")[0])
            if token.tag == "textarea"
            else token.end
        )
        found = _ATTRIBUTE.finditer(self._page, token.start + 1 + len(token.tag), end)
        return ((each[1].lower(), each.span(2)) for each in found if each[2])

    def _read(self, token: _Token) -> Iterator[tuple[_Token, tuple[int, int], str]]:
        for name, span in self._values(token) if token.attributes else ():
            if any(map(str.isalpha, text := token.attributes.get(name) or "")) and _is_read(token, name):
                yield token, span, " ".join(text.split())


def translate_html(page: str, translate: Translate, target_lang: str) -> str:
    """A page or fragment in the target language. `translate` is, for example, `translator.results`."""
    parsed = Page(page, target_lang)
    return parsed.written([result.text for result in translate(parsed.segments)])


def draft_html(path: FilePath, languages: LanguagePair, filling: Filling) -> Draft:
    document = read_text(path, filling.encoding)
    page = Page(document.text, languages.target)

    def write(results: Sequence[Result], record: Record) -> bytes:
        line, done = 1, 0
        for start, result in sorted(zip(page.starts, results, strict=True), key=lambda placed: placed[0]):
            line, done = line + document.text.count("\n", done, start), start
            record(f"line {line}", result)
        text = page.written([result.text for result in results])
        if document.text.isascii() and not re.search(r"(?i)charset=[\"']?utf-?8", document.text):
            text = text.encode("ascii", "xmlcharrefreplace").decode()  # A browser may read it in any encoding.
        return document.encoded(text, "xmlcharrefreplace")

    return Draft(page.segments, len(page.segments), write)
