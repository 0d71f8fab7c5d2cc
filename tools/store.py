"""The `kvstore` command."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from . import options, streams
from .console import CONTEXT, Commands, say

if TYPE_CHECKING:
    import kvstore

_TRAINING_TOKENS = 65536  # All that `Quantizer.train` uses.
_LISTED_IDS = 20
_SHOWN_CHARS = 500  # Of a metadata entry: all of a model's identity, and not a combiner's weights.

store_argument = click.argument("path", metavar="STORE", type=options.PATH)
keys_option = click.option("--keys", is_flag=True, help="Include the decoded keys and the sentence vector.")
wait_option = click.option(
    "--wait", default=10.0, type=click.FloatRange(0), metavar="SECONDS", help="How long to wait for another writer."
)


def _open(path: Path) -> "kvstore.Store":
    import kvstore

    return click.get_current_context().with_resource(kvstore.Store.open(path))


@click.group(cls=Commands, context_settings=CONTEXT)
@click.version_option(package_name="subset-knn")
def main() -> None:
    """Look into and maintain a token datastore."""


def _size(count: float) -> str:
    from rich.filesize import decimal

    return decimal(int(count))


def _rows(rows: Sequence[tuple[str, object]]) -> str:
    return "\n".join(f"  {name:<17} {value}" for name, value in rows)


def _shortened(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARS else f"{text[:_SHOWN_CHARS]} ... (--json has all)"


def _summary(path: Path, facts: dict[str, Any], tags: list[str]) -> str:
    indexes = [name + (f" ({index['field']})" if "field" in index else "") for name, index in facts["indexes"].items()]
    contents = [
        ("sentences", f"{facts['sentences']:,}"),
        ("tokens", f"{facts['tokens']:,}"),
        ("segments", f"{facts['segments']:,}, {facts['dead_share']:.1%} of their tokens dead"),
        ("keys", f"{facts['dim']} dimensions, {facts['quantizer'] or 'float16'}"),
        ("sentence vectors", f"{facts['vector_dim']} dimensions" if facts["vector_dim"] else "none"),
        ("indexes", ", ".join(indexes) or "none"),
        ("tags", ", ".join(tags[:_LISTED_IDS]) + ", ..." * (len(tags) > _LISTED_IDS) or "none"),
    ]
    sizes = [(part, _size(size)) for part, size in {**facts["bytes"], "total": facts["total_bytes"]}.items()]
    if facts["bytes_per_token"]:
        sizes.append(("per token", f"{facts['bytes_per_token']:.1f} bytes of codes, values, bookkeeping and catalog"))
    most = max((bar["sentences"] for bar in facts["lengths"]), default=1)
    lengths = [
        (f"{bar['from']}-{bar['to']}", f"{bar['sentences']:>11,} {'#' * round(40 * bar['sentences'] / most)}".rstrip())
        for bar in facts["lengths"]
    ]
    metadata = [(key, _shortened(json.dumps(value, ensure_ascii=False))) for key, value in facts["metadata"].items()]
    sections = {str(path): contents, "Size": sizes, "Sentence lengths": lengths, "Metadata": metadata}
    return "\n\n".join(f"{title}\n{_rows(rows)}" for title, rows in sections.items() if rows)


@main.command()
@store_argument
@options.as_json
def inspect(path: Path, as_json: bool) -> None:
    """Show what a store holds and where its bytes go."""
    with _open(path).snapshot() as view:
        facts, tags = view.describe(), view.tags()
    click.echo(json.dumps({**facts, "tags": tags}, indent=2) if as_json else _summary(path, facts, tags))


@main.command()
@store_argument
@options.as_json
def verify(path: Path, as_json: bool) -> None:
    """Check every file, and name the sentences that damage affects.

    Exits with 1 if there is damage.
    """
    import kvstore

    found = kvstore.verify(path)
    if as_json:
        click.echo(json.dumps({"ok": not found, "damage": found}, default=vars, indent=2))
    else:
        click.echo("\n".join(map(_explained, found)) or f"{path} is sound.")
    sys.exit(1 if found else 0)


def _affected(verb: str, ids: Sequence[str], unnamed: int) -> list[str]:
    lines = [f"Sentences {verb}: {len(ids) + unnamed:,}"] if ids or unnamed else []
    lines += [f"  {id}" for id in ids[:_LISTED_IDS]]
    if len(ids) > _LISTED_IDS:
        lines.append("  ... (--json lists them all)")
    if unnamed:
        lines.append(f"  {unnamed:,} whose ids cannot be read")
    return lines


def _explained(damage: "kvstore.Damage") -> str:
    affected = _affected("affected", damage.sentence_ids, damage.unnamed)
    return "\n  ".join([f"{damage.path} {damage.problem}.", *affected, damage.remedy])


def _record(sentence: "kvstore.Sentence", keys: bool) -> dict[str, Any]:
    record = {"id": sentence.id, "tags": sentence.tags, "text": sentence.text, "values": sentence.values.tolist()}
    if keys:
        record["keys"] = sentence.keys.tolist()
        record["vector"] = None if sentence.vector is None else sentence.vector.tolist()
    return record


@main.command()
@store_argument
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@keys_option
def get(path: Path, ids: tuple[str, ...], keys: bool) -> None:
    """Print sentences as JSON Lines."""
    with _open(path).snapshot() as view:
        streams.write_json_lines([_record(view.get(id), keys) for id in ids])


@main.command()
@store_argument
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Default: standard output.")
@click.option("--tag", "tags", multiple=True, help="Only sentences with this tag; repeat for any of several.")
@keys_option
def export(path: Path, output: Path | None, tags: tuple[str, ...], keys: bool) -> None:
    """Print all sentences as JSON Lines, in write order."""
    with _open(path).snapshot() as view:
        _require(view, (), tags, "written")
        streams.write_json_lines((_record(sentence, keys) for sentence in view.sentences(tags)), output)


def _require(store: "kvstore.Store | kvstore.Snapshot", ids: Sequence[str], tags: Sequence[str], verb: str) -> None:
    unknown = [f"id {id!r}" for id in ids if id not in store]
    unknown += [f"tag {tag!r}" for tag in sorted(set(tags).difference(store.tags() if tags else ()))]
    if unknown:
        raise click.ClickException(
            f"{store.path} has no sentence with {', '.join(unknown)}, so nothing was {verb}; "
            "`kvstore export` lists the ids and tags."
        )


@main.command()
@store_argument
@click.argument("ids", metavar="[ID]...", nargs=-1)
@click.option("--tag", "tags", multiple=True, help="Delete this tag's sentences; may be repeated.")
@wait_option
def delete(path: Path, ids: tuple[str, ...], tags: tuple[str, ...], wait: float) -> None:
    """Delete sentences by id or by tag.

    An unknown id or tag is an error, and then nothing is deleted. A sentence with further tags keeps those.
    """
    if not ids and not tags:
        raise click.UsageError("Name at least one ID or --tag.")
    store = _open(path)
    with store.writer(wait) as writer:
        _require(store, ids, tags, "deleted")
        before = len(store)
        for id in ids:
            writer.delete(id)
        for tag in tags:
            writer.delete_tag(tag)
    say(f"Deleted {before - len(store):,} of {before:,} sentences; `kvstore compact` erases them.")


def _trained(store: "kvstore.Store", spec: str) -> "kvstore.Quantizer":

    import kvstore

    if store.quantizer is not None:
        raise click.ClickException(
            f"{store.path} is already quantised, with {store.quantizer.spec}; leave out --quantizer."
        )
    return kvstore.Quantizer.train(store.sample_keys(_TRAINING_TOKENS), spec)


@main.command()
@store_argument
@click.option("--quantizer", "spec", metavar="SPEC", help="Also quantise a float16 store, e.g. PCA256,PQ64.")
@wait_option
def compact(path: Path, spec: str | None, wait: float) -> None:
    """Erase deleted and replaced sentences from the disk."""
    store = _open(path)
    before = store.describe()["total_bytes"]
    store.compact(_trained(store, spec) if spec is not None else None, wait)
    say(f"Compacted {path} from {_size(before)} to {_size(store.describe()['total_bytes'])}.")
    if spec:
        say("Quantising changes distances, so fit any settings that depend on them again (`knnmt tune`).")


def _identity(metadata: Any) -> object:
    """What stores must share to be merged. Text treatments differ only in how near some of their pairs seem."""
    from translate.metadata import upgraded

    identity = upgraded(metadata).get("identity")
    if isinstance(identity, dict) and "treatment" in identity:
        return identity | {"treatment": bool(identity["treatment"])}
    return identity


@main.command()
@store_argument
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True, type=options.PATH)
@wait_option
def merge(path: Path, sources: tuple[Path, ...], wait: float) -> None:
    """Add the sentences of other stores to STORE.

    All must share a quantizer and a model. Among equal ids the last wins, but no tag loses a sentence to another,
    and no correction gives way to an older wording.
    If STORE does not exist, it is made with the metadata and indexes of the first SOURCE.
    """
    import kvstore
    from translate.formats import replacing
    from translate.pairs import id_beside

    others = [_open(source) for source in sources]
    exists = path.exists() and (not path.is_dir() or any(path.iterdir()))
    first = _open(path) if exists else others[0]
    for other in others:
        if _identity(other.metadata) != _identity(first.metadata):
            raise click.ClickException(
                f"{other.path} was made with another model or other settings than {first.path}; "
                "compare their metadata with `kvstore inspect`."
            )
    rename = id_beside if first.metadata.get("kind") == "translation" else None
    if exists:
        first.merge(*others, rename=rename, timeout=wait)
    else:
        with (
            replacing(path) as new,
            kvstore.Store.create(new, first.dim, first.quantizer, first.metadata) as store,
        ):
            for name, settings in first.indexes.items():
                store.attach(name, settings.get("field"))
            store.merge(*others, rename=rename)
    say(f"{path} now has {len(_open(path)):,} sentences.")


@main.command()
@store_argument
@click.argument("new", type=options.PATH)
def backup(path: Path, new: Path) -> None:
    """Copy the latest commit to NEW, checking every byte. Others may go on writing."""
    _open(path).backup(new)
    say(f"Copied {len(_open(new)):,} sentences to {new}.")


@main.command()
@store_argument
@click.argument("new", type=options.PATH)
@click.option(
    "--with-deleted", is_flag=True, help="Where no record of deletions is left, let deleted sentences return."
)
@options.as_json
@wait_option
def repair(path: Path, new: Path, with_deleted: bool, as_json: bool, wait: float) -> None:
    """Write a sound store to NEW from what can be read of a damaged one, and say what is lost."""
    import kvstore

    report = kvstore.repair(path, new, with_deleted, wait)
    lost = _affected("lost", report.lost_ids, report.unnamed) + report.problems
    summary = [f"Saved {report.saved:,} sentences to {new}.", *(lost or ["Nothing was lost."])]
    click.echo(json.dumps(vars(report), indent=2) if as_json else "\n".join(summary))


@main.command()
@store_argument
@click.argument("name", required=False, type=click.Choice(["sentences", "lexical", "tokens"]))
@click.option("--field", help="The text field of the lexical index.  [default: its present one, or source]")
@click.option("--detach", is_flag=True, help="Remove the index.")
@wait_option
def index(path: Path, name: str | None, field: str | None, detach: bool, wait: float) -> None:
    """Build an index, build it again, or remove it.

    Without a name, list the attached indexes.
    """
    store = _open(path)
    if name is None:
        if field or detach:
            raise click.UsageError("Name the index: sentences, lexical or tokens.")
        for attached, settings in store.indexes.items():
            click.echo(" ".join([attached, *(f"--{key} {value}" for key, value in settings.items())]))
    elif detach:
        store.detach(name, wait)
        say(f"Removed the {name} index.")
    else:
        if name == "lexical":
            field = field or store.indexes.get(name, {}).get("field", "source")
            if len(store) and not any(field in sentence.text for sentence in store):
                raise click.ClickException(f"No sentence has a text called {field!r}; choose one with --field.")
        store.attach(name, field, wait)
        say(f"Built the {name} index.")
