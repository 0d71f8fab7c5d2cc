"""The corpora and the stores built from them, which the benchmarks keep and share.

`--data` holds DOMAIN/{train,dev,test}.{en,de}."""

import argparse
import itertools
import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import kvstore
import translate
from translate.building import sampling
from translate.fitting import calibration
from translate.formats import Pair, read_aligned
from translate.metadata import Metadata
from translate.progress import quiet

MODEL: dict[str, Any] = {"model": "google-t5/t5-small", "source_lang": "en", "target_lang": "de"}
DOMAINS = "it", "medical", "law", "koran", "subtitles"
STORED_PAIRS = 50_000
TEST_LINES = 1000  # All of each test set but news.


@dataclass(frozen=True)
class Corpora:
    data: Path
    stores: Path

    def pairs(self, domain: str, split: str, count: int) -> Iterator[Pair]:
        return itertools.islice(read_aligned(*(self.data / domain / f"{split}.{end}" for end in ("en", "de"))), count)

    def test(self, domain: str, count: int = TEST_LINES) -> tuple[list[str], list[str]]:
        pairs = list(self.pairs(domain, "test", count))
        return [pair.source for pair in pairs], [pair.target for pair in pairs]

    def kept(self, name: str, make: Callable[[Path], object]) -> Path:
        """The store or file of this name, made if it is not there yet."""
        path, draft = self.stores / name, self.stores / f"{name}.draft"
        if not path.exists():
            shutil.rmtree(draft, ignore_errors=True)
            path.parent.mkdir(parents=True, exist_ok=True)
            make(draft)
            draft.rename(path)
        return path

    def float16(self, domain: str) -> Path:
        pairs = self.pairs(domain, "train", STORED_PAIRS)
        return self.kept(f"{domain}-float16", lambda path: translate.build(path, pairs, quantizer=None, **MODEL))

    def store(self, domain: str) -> Path:
        """A store with default settings; "all" holds the five domains."""
        if domain == "all":
            return self.kept(domain, lambda path: _quantised(path, list(map(self.float16, DOMAINS))))
        return self.kept(domain, lambda path: translate.build(path, self.pairs(domain, "train", STORED_PAIRS), **MODEL))

    def copy(self, domain: str, path: Path) -> Path:
        return Path(shutil.copytree(self.store(domain), path))

    def results(self, store: Path, domain: str, count: int = TEST_LINES, **settings: Any) -> list[translate.Result]:
        """A test set's results. They are kept in `results/`, which must be removed when the code changes."""

        def make(path: Path) -> None:
            with translate.Translator.open(store) as translator:
                found = translator.results(self.test(domain, count)[0], **settings)
            path.write_text(json.dumps([vars(result) | {"nearest": None} for result in found]))

        name = "-".join(
            map(str, [*store.relative_to(self.stores).parts, domain, count, *itertools.chain(*settings.items())])
        )
        return [translate.Result(**fields) for fields in json.loads(self.kept(f"results/{name}", make).read_text())]

    def small(self, domain: str) -> Path:
        """A store of a domain's first 80 pairs."""
        return self.kept(f"{domain}-80", lambda path: translate.build(path, self.pairs(domain, "train", 80), **MODEL))


def _quantised(path: Path, parts: Sequence[Path]) -> None:
    shutil.copytree(parts[0], path)
    with translate.Translator.open(path) as translator:
        store = translator.store
        store.merge(*map(kvstore.Store.open, parts[1:]))
        store.compact(sampling.train_quantizer(store.sample_keys(sampling.SAMPLE_KEYS), sampling.AUTO))
        store.attach("sentences")
        with store.writer() as writer:
            writer.set_metadata(Metadata(translator.model.recipe).to_json())
        calibration.refresh(store, translator.model, quiet)


def run(description: str | None, workloads: dict[str, Callable[[Corpora], None]]) -> None:
    """The command line of a benchmark: run the named workloads, or all."""
    import transformers

    from . import report

    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(workloads)}; by default all")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--stores", type=Path, required=True, help="where built stores are kept for reuse")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(workloads):
        parser.error(f"no workload {unknown.pop()}")
    transformers.logging.set_verbosity_error()
    print(report.header())
    for name in arguments.workloads or workloads:
        print(f"\n## {name}: {workloads[name].__doc__}", flush=True)
        workloads[name](Corpora(arguments.data, arguments.stores))
