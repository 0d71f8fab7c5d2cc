"""What counts as a placeholder.

Stores hold keys of masked text, so a change here changes what existing stores match. Every repetition
is bounded, or stops at the character that starts its pattern, which keeps matching linear.
"""

import re

_NUMBER = r"(?:\d{1,4}|\*(?:\d{1,2}\$)?)"
_CONVERSION = rf"[-+#0']{{0,4}}{_NUMBER}?(?:\.{_NUMBER})?(?:q[+#]{{0,2}})?(?:hh|ll|I64|[hlLwzjt])?[A-Za-z@]"
_PERCENT = "|".join(
    [
        r"<PRI\w{2,12}>",  # gettext's system-dependent conversions
        r"[A-Z][A-Z_]{2,}+%?",  # %PRODUCTNAME, %PATH%
        r"\{\w++\}",  # Ruby
        r"#@\w++@",  # Apple's plural variables
        r"L\d\d?",  # Qt, localised
        rf"(?:\d\d?\$|\(\w++\))?{_CONVERSION}",  # printf, Python, GCC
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

PLACEHOLDER = re.compile("|".join([_PRINTF, _BRACE, _TAG, _ENTITY, _URL]))

# Quoted code travels whole: %<constexpr%>, `name', `name`, as do <1-13>, Windows paths, \n and \command.
QUOTED_CODE = re.compile(r"%<(?!PRI)((?:[^%\n]|%[^<>\n]){0,80})%>|`([^\s`']{1,80})[`']")
_FOLDER = r"[\w$~.-]{1,80}+(?: [A-Z(][\w()]{0,40}+){0,3}+\\{1,2}"
_PATH = rf"(?:(?<!\w)[A-Za-z]:\\{{1,2}}|\\\\(?=\w))(?:{_FOLDER}){{0,40}}(?:[\w$~.-]{{0,80}}\w)?"
_ESCAPE = r"\\(?:[abfnrtv]|[A-Za-z]\w*+)"
PROTECTED = re.compile(rf"{QUOTED_CODE.pattern}|{PLACEHOLDER.pattern}|<[^\s<>]{{1,80}}>|{_PATH}|{_ESCAPE}")

# Arguments that are consumed in order. Named, numbered and Qt ones may move.
_SEQUENTIAL = re.compile(rf"%%|%\d\d?\$|(%{_CONVERSION}|%[<>{{}}]|\{{(?:[:!][^{{}}]*+)?\}})")
_TAG_NAME = re.compile(r"<(/?)(\w[\w:.-]*+)(?:\s[^<>]*+)?(?<!/)>")


def placeholders(text: str) -> list[str]:
    """The placeholders, tags, entities and URLs of `text`, in order."""
    return PLACEHOLDER.findall(text)


def sequential(text: str) -> list[str]:
    """The placeholders whose meaning depends on their order."""
    return [found for found in _SEQUENTIAL.findall(text) if found]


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
