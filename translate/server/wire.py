"""The bodies of requests and replies, from which the OpenAPI description is made.

A reply has only the fields named here. Ids and files are left out, as they may name other customers.
"""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, StringConstraints

from translate.result import Origin

from . import refusals

Code = Annotated[str, Field(min_length=1, max_length=40)]
Short = Annotated[str, Field(max_length=refusals.SHORT_CHARS)]
Worded = Annotated[Short, StringConstraints(pattern=r"\S")]


class Keyed(BaseModel):
    api_key: str | None = Field(None, description="Needed if the server has a file of keys.")


class Directed(Keyed):
    source: Code = Field(description="The code of the source language.", examples=["en"])
    target: Code = Field(description="The code of the target language.", examples=["de"])


class Translate(Directed):
    source: Code = Field(description='The code of the source language, or "auto".', examples=["en"])
    q: str | Annotated[list[str], Field(max_length=refusals.TEXTS)] = Field(examples=["Open the hive."])
    format: Literal["text", "html"] = "text"
    alternatives: int = Field(0, ge=0, description="The most other translations to return for each text.")
    context: Short = Field("", description="Such as gettext's msgctxt, for all the texts.")


class Detect(Keyed):
    q: str


class Wording(BaseModel):
    q: Worded = Field(description="The source text.")
    s: Worded = Field(description="Its translation.")
    context: Short = ""


class Suggest(Wording, Directed):
    pass


class Add(Directed):
    pairs: list[Wording] = Field(min_length=1, max_length=refusals.PAIRS)


class Remove(Directed):
    q: Worded = Field(description="The whole source text.")
    s: Short | None = Field(None, description="Only the pairs with this translation.")
    context: Short | None = Field(None, description="Only the pairs with this context.")


class Search(Directed):
    q: Short = Field("", description="Part of a source or a translation, in any letter case.")
    limit: int = Field(50, ge=1, le=refusals.PAIRS)
    offset: int = Field(0, ge=0, le=1 << 40)


class Explain(Directed):
    q: Worded
    pairs: int = Field(5, ge=0, le=64, description="How many nearest pairs to list for each sentence.")


class Pair(BaseModel):
    source: str
    target: str


class Verdict(BaseModel):
    origin: Origin
    match: int = Field(description="How like the nearest stored source the text is, from 0 to 100.")
    confidence: float = Field(description="From 0 to 1.")
    flags: list[str] = Field(description="The checks that failed.")


class Segment(Verdict):
    nearest: Pair | None


class Detected(BaseModel):
    confidence: float = Field(description="The percentage of the words that the language's dictionary has.")
    language: str


class Translated(BaseModel):
    translatedText: str | list[str]
    detectedLanguage: Detected | list[Detected] | None = None
    alternatives: list[str] | list[list[str]] | None = None
    segments: list[Segment] = Field(description="One for each text.")


class Language(BaseModel):
    code: str
    name: str
    targets: list[str]


class Tagged(Pair):
    tags: list[str] = Field(description="Those of your tags that it has. A shared pair has none.")


class Stored(Tagged):
    context: str
    corrected: bool = Field(description="A later pair has taken its place.")


class Found(BaseModel):
    pairs: list[Stored]
    more: bool = Field(description="Whether a higher offset would find more.")


class Token(BaseModel):
    text: str
    model: float = Field(description="The model's probability.")
    memory: float = Field(description="The memory's probability.")
    weight: float = Field(description="The memory's share in the mixture.")
    probability: float
    pair: Tagged | None


class Sentence(Verdict):
    source: str
    translation: str
    pairs: list[Tagged]
    tokens: list[Token]


class Explained(BaseModel):
    source: str
    translation: str
    sentences: list[Sentence]


class Success(BaseModel):
    success: bool


class Removed(Success):
    removed: int


class Health(BaseModel):
    status: Literal["ok"]


class Failure(BaseModel):
    error: str
