"""Whether a translation follows a stored source, a *rival*, in the place of its own.

The network reads the translation once more, with the rival as its source. A token's *lead* is how many nats likelier
it then is. The memory's wording has none, since the network finds it as odd for one source as for the other. A
translation that carries the difference between the two has a lead far below zero.
"""

import functools
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from translate.building import teaching
from translate.decoding.hypotheses import Hypothesis
from translate.models.model import Model, Piece
from translate.networks.interface import Network
from translate.retrieval.matches import Match
from translate.text import is_variant, is_word, reverted, similarity, words
from translate.text.plain import sentence_case
from translate.text.steps import stored_parts

from .attempt import Attempt

# Chosen on dev data. All but the count of differences and the last two are in nats.
_HELP = 0.3  # Where the memory adds less to a token, the network would have written it anyway.
_OVERRULED = 0.5  # Nor does it matter if every token is this near to the network's own choice.
_TERM = 3.0  # Where it adds more, the token is a wording that the network does not know.
_PER_WORD, _MOST_OWED = 0.6, 3.0  # Each word that only the source has must show by this much, up to a limit.
_MOST_APART = 3  # Differences that are tried one by one. More mean another sentence, not an edit.
_MOST_OVERRULED = 4.0  # A difference that shows by this much has shown, wherever the network wanted it.
_TOLERANCE = 0.6  # What differences without meaning, such as a comma, stay under.
_LIKE_TARGET = 0.5  # An output that follows a source with several differences is at least this like its target.
_NO_CHANCE = 5  # Letters. A shorter word may be in both languages.
_SIGNS = re.compile(r"(?:[^\w ,'\"%():-]|_).")  # A source without one of these inside it is a single plain sentence.


class Rival(NamedTuple):
    piece: Piece
    target: str  # Of the stored pair that it comes from.


def rivals_of(model: Model, attempt: Attempt) -> list[Rival]:
    """None if the memory changed nothing, and none that the translation plainly departs from."""
    found = attempt.hypothesis
    if (found.favourite_base - found.base).max() < _OVERRULED:
        return []
    helped: Counter[str | None] = Counter()
    for id, gain in zip(found.pairs, (found.mixed - found.base).tolist(), strict=True):
        helped[id] += gain if gain > _HELP else 0
    if not helped.total():
        return []
    return rivals_among(model, attempt.piece, attempt.decoded.matches, helped, attempt.text)


def omissions(model: Model, piece: Piece, rival: Rival) -> list[Rival]:
    """The source without its longest difference from a rival. Under pressure a beam may just leave that out."""
    shorter = min(reverted(piece.text, rival.piece.text, omit=True), key=len, default="")
    return [Rival(model.piece(shorter), rival.target)] if any(map(str.isalpha, shorter)) else []


def _parts(model: Model, match: Match) -> list[tuple[str, str]]:
    recipe, pair = model.recipe, (match.source, match.target)
    return [pair] if recipe.raw else stored_parts(*pair, recipe.source_lang, recipe.target_lang)


def _departs(text: str, output: str, source: str, target: str) -> bool:
    """Whether an output shows that it does not translate `source`, which spares the network a reading."""
    ours, theirs = words(output), words(target)
    if len(reverted(text, source)) > 1:
        return similarity(ours, theirs) < _LIKE_TARGET
    copied = set(words(text)).difference(words(source)).intersection(ours).difference(theirs)
    return any(len(word) >= _NO_CHANCE or word.isdigit() for word in copied)


def rivals_among(
    model: Model, piece: Piece, matches: Sequence[Match], helped: Counter[str | None], output: str | None = None
) -> list[Rival]:
    """Of the stored variants of a source, the nearest, and the one whose pair `helped` by the most nats.

    There are none if this very source is stored. One difference that shows could hide another that does not, so
    a nearest variant with a few also gives a rival for each.
    """
    own = words(piece.text)
    variants = [
        (similarity(own, theirs), helped[match.id], source, target)
        for match in matches
        if is_variant(own, match.words) or _SIGNS.search(match.source)
        for source, target in _parts(model, match)
        if is_variant(own, theirs := match.words if source == match.source else words(source))
    ]
    nearest = [found[2:] for found in sorted(variants)[-1:]]
    helper = [found[2:] for found in sorted(variants, key=lambda found: found[1])[-1:] if found[1]]
    lowered = str if model.recipe.raw else functools.partial(sentence_case, lang=model.recipe.source_lang)
    pieces = functools.cache(lambda source: model.piece(lowered(source)))
    if any(pieces(source).source == piece.source for source, _ in nearest):
        return []
    texts = dict(nearest + helper)
    for source, target in nearest:
        if 1 < len(singly := reverted(piece.text, source)) <= _MOST_APART:
            texts |= dict.fromkeys(singly, target)
    rivals = [
        Rival(pieces(source), target)
        for source, target in texts.items()
        if not (output and _departs(piece.text, output, source, target))
    ]
    return [rival for rival in rivals if model.fits(rival.piece) and rival.piece.source != piece.source]


@dataclass(frozen=True)
class Questioning:
    model: Model
    network: Network

    def __call__(self, cases: list[tuple[Attempt, list[Rival]]]) -> list[list[Rival]]:
        """For each attempt, the rivals from which its source's difference fails to show."""
        verdicts = iter(
            _suspected(self.model, self.network, [(attempt, rival) for attempt, rivals in cases for rival in rivals])
        )
        return [[rival for rival in rivals if next(verdicts)] for _, rivals in cases]


def _suspected(model: Model, network: Network, trials: Sequence[tuple[Attempt, Rival]]) -> list[bool]:
    found = [attempt.hypothesis for attempt, _ in trials]
    theirs = _reread(model, network, [rival.piece for _, rival in trials], found)
    if trials and model.rules.processors(trials[0][0].piece.source):  # They have bent the scores that decoding saw.
        ours = _reread(model, network, [attempt.piece for attempt, _ in trials], found)
    else:
        ours = [np.stack([own.base, own.favourite_base], 1) for own in found]
    return [_is_suspect(model, *trial, b - a) for trial, a, b in zip(trials, ours, theirs, strict=True)]


@torch.inference_mode()
def _reread(model: Model, network: Network, pieces: Sequence[Piece], found: Sequence[Hypothesis]) -> list[np.ndarray]:
    """For each source and translation, (T, 2) log-probabilities: of each token, and of the favourite in its place."""
    taught = [teaching.Lesson.of(model, at, p.text, p.source, found[at].tokens) for at, p in enumerate(pieces)]
    scores = teaching.scores(model, network.read([lesson.source.tokens for lesson in taught]), taught)[1]
    asked = [np.stack([own.tokens, own.favourites], 1) for own in found]
    return np.split(scores.at(np.concatenate(asked)), np.cumsum(list(map(len, asked)))[:-1])


def _is_suspect(model: Model, attempt: Attempt, rival: Rival, leads: np.ndarray) -> bool:
    """`leads` (T, 2) are those of each token, and of the network's favourite in its place."""
    found = attempt.hypothesis
    added = Counter(filter(is_word, words(attempt.piece.text))) - Counter(words(rival.piece.text))
    # Where the memory overruled a token that only the source calls for, the rest must make up for it.
    overruled = -leads[:, 1] * (found.favourites != found.tokens)
    owed = max(min(overruled.max(), _MOST_OVERRULED), min(_PER_WORD * added.total(), _MOST_OWED))
    if added and _is_copy(attempt, rival):  # That needs more than noise to clear it.
        owed = max(owed, _MOST_OWED * added.total())
    return leads[:, 0].sum() + owed > _TOLERANCE and not _has_term(model, attempt, rival, added.keys())


def _is_copy(attempt: Attempt, rival: Rival) -> bool:
    """Whether the translation is a stored one of the rival's source, which may have several, as its plural forms."""
    matches = attempt.decoded.matches
    sources = {match.source for match in matches if match.target == rival.target}
    targets = [rival.target, *(match.target for match in matches if match.source in sources)]
    return words(attempt.text or "") in map(words, targets)


def _has_term(model: Model, attempt: Attempt, rival: Rival, added: Collection[str]) -> bool:
    """Whether other pairs gave the `added` words a wording of their own, which the network cannot recognise."""
    found, (stored,) = attempt.hypothesis, model.as_targets([rival.target])
    givers = {
        id
        for id, token, gain in zip(found.pairs, found.tokens, found.mixed - found.base, strict=True)
        if gain > _TERM and token not in stored
    }
    known = {word for match in attempt.decoded.matches if match.id in givers for word in match.words}
    return bool(added) and known.issuperset(added)
