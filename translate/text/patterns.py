"""What counts as a placeholder, and what as code.

Stores hold keys of masked text, so a change here changes what existing stores match: it needs a new treatment.
Every repetition is bounded, or stops at the character that starts its pattern, which keeps matching linear.
"""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass

HIDDEN = "\ufffc"  # What `shadow` writes over code.
_NUMBER = r"(?:\d{1,4}|\*(?:\d{1,2}\$)?)"
_AFTER_FLAGS = rf"{_NUMBER}?(?:\.{_NUMBER})?(?:q[+#]{{0,2}})?(?:hh|ll|I64|[hlLwzjt])?[A-Za-z@]"
_CONVERSION = rf"[-+#0']{{0,4}}{_AFTER_FLAGS}"
_ARGUMENT = r"(?:\d\d?\$|\(\w++\))?"
_PERCENT = "|".join(
    [
        r"<PRI\w{2,12}>",  # gettext's system-dependent conversions
        r"[A-Z][A-Z_]{2,}+%?",  # %PRODUCTNAME, %PATH%
        r"\{\w++\}",  # Ruby
        r"#@\w++@",  # Apple's plural variables
        r"L\d\d?",  # Qt, localised
        _ARGUMENT + _CONVERSION,  # printf, Python, GCC
        r"\([\w:.=-]++\)",
        r"\d\d?",  # Qt
        r"[%<>{}]",
    ]
)
# "100%ig", "50%-off" and GCC's "isn%'t" are prose, as is any percent sign before a space.
_PRINTF = rf"(?!(?<=\d)%(?:ig|-[^\W\d]{{2}})|%'[st]\b)%(?:{_PERCENT})"
_BRACE = r"\{\{[^{}\n]{0,80}\}\}|\$?\{(?:[^{}\s]{0,80}|\w{1,40}[,:!][^{}\n]{1,40}| \$?\w{1,40} )\}|\$[A-Za-z_]\w*"
_TAG = r"</?\w[\w:.-]*+(?:/|\s[^<>]*+)?>"
_ENTITY = r"&(?:[A-Za-z]{2,8}|#\d{1,7}|#x[0-9A-Fa-f]{1,6});"
_IN_URL = r"(?!%>)[^\s<>\"`«»\u2018-\u2026\u3000-\U0010ffff]"
_URL = rf"(?:(?:https?|s?ftp|file|ssh|git)://|www\.|mailto:)(?:{_IN_URL})+(?<![.,;:!?')\]])"

# Quoted code travels whole: %<constexpr%>, `name', `name`, as do <1-13>, Windows paths, \n and \command.
QUOTED_CODE = re.compile(r"%<(?!PRI)((?:[^%\n]|%[^<>\n]){0,80})%>|`([^\s`']{1,80})[`']")
_FOLDER = r"[\w$~.-]{1,80}+(?: [A-Z(][\w()]{0,40}+){0,3}+\\{1,2}"
_PATH = rf"(?:(?<!\w)[A-Za-z]:\\{{1,2}}|\\\\(?=\w))(?:{_FOLDER}){{0,40}}(?:[\w$~.-]{{0,80}}\w)?"
_ESCAPE = r"\\(?:[abfnrtv]|[A-Za-z]\w*+)"
_TAG_NAME = re.compile(r"<(/?)(\w[\w:.-]*+)(?:\s[^<>]*+)?(?<!/)>")

# Names are in ASCII, so that they end where a script without spaces goes on.
_W = "A-Za-z0-9_"
_OPENS = r"(?<![^\s\"'(\[=>«»„“‘‚\u3000-\u9fff\uff00-\uffef])"  # Where a word may begin.
_NAMED = r"%[A-Za-z_][\w.-]{2,40}+%(?![\w%(])"  # Symfony's %name%
_TEMPLATE = "|".join(
    [
        r"\{ (?:-[\w-]{1,60}|\$?[\w.-]{1,60})(?:\([^{}\n]{0,80}\))? \}",  # Fluent
        r"\{%[^{}\n]{0,200}%\}",
        r"\$t?\([\w.:-]{1,80}(?:,[^()\n]{0,80})?\)",  # i18next, make
        rf"{_OPENS}:[A-Za-z][{_W}]++",  # Laravel's :name
        r"\[X\d{1,7}X\]",  # What Weblate sends a service in the place of any placeholder
    ]
)
_DATE_RUN = r"(?:[yY]{4}|[yY]{2}|M{2,5}|L{3,4}|[dD]{2,4}|E{3,4}|HH|hh|mm|ss|SSS)"
_DATE_FIELD = rf"(?:{_DATE_RUN}|[yMdDHhmsaZzE])"
_DATE_JOINT = r"(?:[-/.:]|[,.]? |'?T'?)"
_STEP = rf"[{_W}.@+*~-]{{1,80}}"
_CODE = "|".join(
    [
        r"<(?P<code>code|kbd|samp|tt)(?:\s[^<>]*+)?>(?:(?!</?(?P=code)\b).){0,500}+</(?P=code)>",
        r"``[^`\n]{1,200}+``|`(?![^`'\n]{0,200}+'[\s.,:;)])[^\s`][^`\n]{0,200}+(?<!\s)`(?!\w)",
    ]
)
# From treatment 2 on: code that nothing marks as such.
_BARE_CODE = "|".join(
    [
        rf"[{_W}.+-]{{1,64}}+@[{_W}-]{{1,63}}+(?:\.[{_W}-]{{1,63}}+){{1,8}}",  # An address
        rf"(?:~|\.\.?)?(?:/{_STEP}){{1,40}}/?(?<!\.)",  # A path from a root,
        rf"(?!\d)(?:[a-z0-9_.-]{{1,80}}+/){{2,40}}[{_W}.-]{{0,80}}(?<!\.)",  # of three steps,
        rf"(?:[{_W}-]{{1,80}}+/)?[{_W}*-]{{2,80}}+(?:\.[a-z][a-z0-9]{{1,9}}+){{1,4}}(?![{_W}])",  # or to a file
        # An option, with a value that is not a word to replace
        rf"--?[A-Za-z](?:(?<=--.)|(?<=[a-z])|(?![a-z]))[{_W}-]{{0,80}}(?<!-)(?:=[a-z0-9][{_W}+-]{{0,40}})?",
        rf"_{{0,2}}[A-Za-z][A-Za-z0-9]{{0,80}}+_[{_W}]{{1,80}}+(?:\(\))?",  # An identifier
        rf"(?=(?:.{_DATE_JOINT}){{0,2}}{_DATE_RUN})(?!.m [a-z])(?:{_DATE_FIELD}{_DATE_JOINT}?){{1,12}}"
        rf"(?<![A-Za-z]){_DATE_FIELD}(?![\w'])|yyyyMMdd\w{{0,12}}|YYYYMMDD\w{{0,12}}",  # A date pattern
    ]
)

# What a file may declare about a text, by the names of gettext's flags.
_PRINTF_FORMATS = "c objc python php perl awk ruby lua tcl javascript java-printf go d boost gcc-internal"
_DECLARED = {
    **dict.fromkeys(_PRINTF_FORMATS.split(), rf"%%|%{_ARGUMENT}[-+#0']{{0,2}} [-+#0']{{0,2}}{_AFTER_FLAGS}"),
    **dict.fromkeys(["python-brace", "csharp", "c++", "rust"], r"\{\{|\}\}|\{(?:[^{}\n]|\{\w{0,40}\}){0,80}\}"),
    **dict.fromkeys(["qt", "qt-plural", "kde", "kde-kuit"], r"%L?(?:\d\d?|n)"),
    **dict.fromkeys(["scheme", "lisp"], r"~[-+\d,#vV:@]{0,12}[^\s\d]"),
    "java": r"\{\d\d?(?:,(?:[^{}\n]|\{\d\d?\}){0,200})?\}",
}


@dataclass(frozen=True)
class Syntax:
    placeholder: re.Pattern[str]  # What a program fills in or reads.
    protected: re.Pattern[str]  # That, and code.
    ordered: re.Pattern[str]  # Its group holds an argument that is consumed in order. Named and numbered ones may move.
    printf: bool | None = None  # Whether a bare percent sign must be doubled, if the file says so.

    def placeholders(self, text: str) -> list[str]:
        return self.placeholder.findall(text)

    def sequential(self, text: str) -> list[str]:
        return [found for found in self.ordered.findall(text) if found]


@functools.lru_cache(maxsize=64)
def syntax_of(formats: frozenset[str] = frozenset(), code: bool = True) -> Syntax:
    """For a text with flags such as "c-format" or "no-c-format". Without `code`, only marked code is protected."""
    declared = [name for name in _DECLARED if f"{name}-format" in formats]
    printf = True if set(declared) & set(_PRINTF_FORMATS.split()) else None
    qt = any(name.startswith(("qt", "kde")) for name in declared)
    if not printf and (qt or any(f"no-{name}-format" in formats for name in _PRINTF_FORMATS.split())):
        printf = False
    # Without printf, a lone %Y may still be strftime's, but "50%off" is prose.
    percent = rf"(?!(?<=\d)%|%[a-z]{{2}}){_PRINTF}" if printf is False else _PRINTF
    named = [] if printf else [_NAMED]
    first = [*dict.fromkeys(map(_DECLARED.__getitem__, declared)), *named, _TEMPLATE]
    placeholder = "|".join([*first, percent, _BRACE, _TAG, _ENTITY, _URL])
    protected = [_CODE, QUOTED_CODE.pattern, placeholder, r"<[^\s<>]{1,80}>", _PATH, _ESCAPE]
    protected += [f"{_OPENS}(?:{_BARE_CODE})"] * code
    free = "|".join([r"%%|%\d\d?\$", *named, *[_DECLARED["qt"]] * qt])
    bound = [rf"%{' ?' * bool(printf)}{_CONVERSION}|%[<>{{}}]|\{{(?:[:!][^{{}}]*+)?\}}"]
    bound += [_DECLARED["lisp"]] * bool({"scheme", "lisp"} & set(declared))
    ordered = f"{free}|({'|'.join(bound)})"
    return Syntax(re.compile(placeholder), re.compile("|".join(protected)), re.compile(ordered), printf)


def placeholders(text: str) -> list[str]:
    """The placeholders, tags, entities and URLs of `text`, in order."""
    return syntax_of().placeholders(text)


def shadow(text: str, filler: str = HIDDEN, syntax: Syntax | None = None) -> str:
    """The text with each character of its placeholders and code overwritten, so that a search sees only prose."""
    return (syntax or syntax_of()).protected.sub(lambda found: filler * len(found[0]), text)


def in_prose(text: str, change: Callable[[str], str], syntax: Syntax | None = None) -> str:
    """The text with `change` applied to each stretch between its placeholders and code."""
    parts, done = [], 0
    for found in (syntax or syntax_of()).protected.finditer(text):
        parts += [change(text[done : found.start()]), found[0]]
        done = found.end()
    return "".join([*parts, change(text[done:])])


def tags(text: str) -> list[tuple[bool, str]]:
    """`(closes, name)` for each opening or closing tag."""
    return [(bool(slash), name) for slash, name in _TAG_NAME.findall(text)]


def unbalanced(text: str) -> list[tuple[bool, str]]:
    """The tags left once well-nested pairs cancel. A `<word>` that nothing closes is not markup."""
    found = tags(text)
    closed = {name for closes, name in found if closes}
    stack: list[tuple[bool, str]] = []
    for closes, name in found:
        if closes and stack and stack[-1] == (False, name):
            stack.pop()
        elif name in closed:
            stack.append((closes, name))
    return stack
