"""What a translation or kNN-LM store records about itself. Nothing else reads or writes its metadata's keys."""

import base64
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, NamedTuple, Self

import numpy as np

import kvstore

from .errors import ModelError

VERSION = 2
RAW, TREATMENT = 0, 2  # Versions of the text treatment: none, and the one that new stores get.
AVGENC = "avgenc"
Precision = Literal["int8", "bfloat16", "float16", "float32"]
_REMEDIES = {
    "translation": "is not a translation memory; make one with `knnmt build`",
    "lm": "is not a language model's store; make one with `knnmt lm build`",
}


@dataclass(frozen=True)
class Fingerprint:
    """What decides whether a checkpoint's queries are comparable with a store's keys."""

    name: str  # A hub name or folder. Copies under other names are the same checkpoint.
    weights: str
    vocabulary: str
    key_layer: str

    def require(self, stored: "Fingerprint") -> None:
        for part in ("weights", "vocabulary", "key_layer"):
            if getattr(self, part) != getattr(stored, part):
                raise ModelError(
                    f"{self.name} is not the model that built this store ({stored.name}): it has other "
                    f"{part.replace('_', ' ')}. Name the original model, or run `knnmt rebuild` for this one."
                )


@dataclass(frozen=True)
class Recipe:
    """Everything that decides what a pair's keys and sentence vector are."""

    fingerprint: Fingerprint
    source_lang: str
    target_lang: str
    prompt: str
    treatment: int = TREATMENT
    encoder: str = AVGENC
    precision: Precision | None = None  # As asked for, or the quickest that a build found harmless on a CPU.

    @property
    def raw(self) -> bool:
        return self.treatment == RAW

    def require(self, stored: "Recipe") -> None:
        self.fingerprint.require(stored.fingerprint)
        for part in ("source_lang", "target_lang", "prompt", "treatment", "encoder"):
            if (own := getattr(self, part)) != getattr(stored, part):
                raise ModelError(
                    f"This model is set up with {part} {own!r}, and the store with {getattr(stored, part)!r}. "
                    "Open a translator on the store as it is now."
                )


class Terms(NamedTuple):
    """The adaptive mixer's coefficients; x is the nearest distance over the store's scale.

    The defaults were fitted with t5-small on dev data, in and out of domain. Calibration starts from them.
    """

    # A neighbour's vote is exp(-distance / tau) * p_base(value) ** trust, with tau = scale * e ** heat * x ** growth.
    heat: float = -2.3
    growth: float = 0.5
    trust: float = 0.13
    # The log-odds of lambda: the bias, and each of the others times its feature.
    bias: float = -3.4
    distance: float = -1.3  # log x
    agreement: float = 2.9  # The share of the votes that the leading token has.
    confidence: float = -1.6  # The model's largest probability.
    coverage: float = 1.5  # log of the share of the source that its nearest stored sources contain.


@dataclass(frozen=True)
class Layers:
    """A combiner's weights."""

    features: tuple[str, ...]  # The names of its inputs.
    matrices: tuple[str, ...]  # Each `packed`, of (inputs + 1, outputs).

    @classmethod
    def parse(cls, found: Mapping[str, Any]) -> Self:
        return cls(tuple(found["features"]), tuple(found["matrices"]))


@dataclass(frozen=True)
class Calibration:
    sentences: int = 0  # How many the store had when it was fitted.
    scale: float = 1.0  # The mean squared distance between two queries: the unit of all distances.
    terms: Terms = field(default_factory=Terms)
    length_ratio: float = 0.0  # The usual number of target tokens for each source token; 0 if unknown.
    combiner: Layers | None = None  # None uses the prior.
    sketch: str | None = None  # Of the decoder's states, packed as (2 rank + 1, D). With it logits are screened.


@dataclass(frozen=True)
class Tuned:
    """The settings that a store has chosen for itself."""

    retrieval: str
    n: int
    k: int


@dataclass(frozen=True)
class Metadata:
    identity: Recipe | Fingerprint  # Of a translation store, or of a language model's.
    calibration: Calibration = Calibration()
    settings: Tuned | None = None
    pending_quantizer: str | None = None  # Was asked for when there were too few keys to train it.

    @classmethod
    def read(cls, store: "kvstore.Store | kvstore.Snapshot", kind: str | None = None) -> Self:
        """A store's metadata, whichever release wrote it. With `kind`, a store of another kind is refused."""
        if isinstance(store, kvstore.Snapshot):
            return store.cached(("metadata", kind), lambda: cls._read(store, kind))
        return cls._read(store, kind)

    @classmethod
    def _read(cls, store: "kvstore.Store | kvstore.Snapshot", kind: str | None) -> Self:
        found = store.metadata
        if found.get("kind") not in ([kind] if kind else list(_REMEDIES)):
            raise ModelError(f"{store.path} {_REMEDIES[kind or 'translation']}.")
        try:
            return cls._parse(upgraded(found))
        except (KeyError, TypeError, ValueError) as error:
            raise ModelError(
                f"The metadata of {store.path} has been altered ({error!r}); restore it, or build the store again."
            ) from error

    @classmethod
    def _parse(cls, found: dict[str, Any]) -> Self:
        fields, fitted = found["identity"], found["calibration"]
        identity: Recipe | Fingerprint
        if found["kind"] == "lm":
            identity = Fingerprint(**fields)
        else:
            identity = Recipe(
                **fields | {"fingerprint": Fingerprint(**fields["fingerprint"]), "precision": found.get("precision")}
            )
            _require_known("text treatment", identity.treatment, TREATMENT)
        combiner = fitted["combiner"] and Layers.parse(fitted["combiner"])
        calibration = Calibration(**fitted | {"terms": Terms(**fitted["terms"]), "combiner": combiner})
        return cls(
            identity, calibration, found["settings"] and Tuned(**found["settings"]), found.get("pending_quantizer")
        )

    @property
    def kind(self) -> str:
        return "translation" if isinstance(self.identity, Recipe) else "lm"

    @property
    def fingerprint(self) -> Fingerprint:
        return self.identity.fingerprint if isinstance(self.identity, Recipe) else self.identity

    def to_json(self) -> dict[str, Any]:
        fields = asdict(self)
        fields["calibration"]["terms"] = self.calibration.terms._asdict()
        if isinstance(
            self.identity, Recipe
        ):  # Stores merge if their identities are equal, and keys suit any precision.
            fields["precision"] = fields["identity"].pop("precision")
        return {"kind": self.kind, "version": VERSION, **fields}

    def write(self, store: kvstore.Store, writer: kvstore.Writer) -> None:
        """Put this into a commit. Keys that a user has added stay."""
        writer.set_metadata(upgraded(store.metadata) | self.to_json())


def packed(matrix: np.ndarray) -> str:
    """In base64, as little-endian float16."""
    return base64.b64encode(matrix.astype("<f2").tobytes()).decode()


def unpacked(text: str) -> np.ndarray:
    """The numbers of a `packed` matrix, flat."""
    return np.frombuffer(base64.b64decode(text), "<f2").astype(np.float32)


def recipe_of(store: "kvstore.Store | kvstore.Snapshot") -> Recipe:
    identity = Metadata.read(store, "translation").identity
    assert isinstance(identity, Recipe)
    return identity


def upgraded(found: Mapping[str, Any]) -> dict[str, Any]:
    """Any store's metadata in today's schema. That of a store which is not ours stays as it is."""
    if found.get("kind") not in list(_REMEDIES):
        return dict(found)
    _require_known("metadata", found.get("version", 1), VERSION)
    return dict(found) if "version" in found else _from_version_1(dict(found))


def _require_known(what: str, version: int, newest: int) -> None:
    if version > newest:
        raise kvstore.UnsupportedFormat(
            f"This store's {what} has version {version}, and this release reads up to {newest}; upgrade subset-knn."
        )


def _from_version_1(found: dict[str, Any]) -> dict[str, Any]:
    """Version 1 states no version, lists the coefficients by position, and has a flag for the text treatment."""
    order = "heat", "growth", "trust", "bias", "distance", "agreement", "confidence", "coverage"

    def fingerprint(fields: dict[str, str]) -> dict[str, str]:
        return {"name" if key == "model" else key: value for key, value in fields.items()}

    identity, mixer = dict(found["identity"]), found.pop("mixer", {})
    if found["kind"] == "lm":
        identity = fingerprint(identity)
    else:
        identity["fingerprint"] = fingerprint(identity["fingerprint"])
        identity["treatment"] = RAW if identity.pop("raw") else 1
    calibration = {
        "sentences": found.pop("calibrated_at", 0),
        "scale": mixer.get("scale", 1.0),
        "terms": dict(zip(order, mixer.get("terms", ()), strict=False)),
        "length_ratio": found.pop("length_ratio", 0.0),
        "combiner": None,
    }
    return found | {"version": 2, "identity": identity, "calibration": calibration, "settings": found.get("settings")}
