"""`knnmt translate` on documents: any number of files and folders, translated together."""

from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import click

from translate.formats import dispatch, folders
from translate.formats.drafts import Draft, Filling, Translate
from translate.formats.files import suffix
from translate.result import Result, Review

from . import streams
from .console import say


class Document(NamedTuple):
    label: str  # Names it in the summary, if there are several.
    draft: Draft
    destination: Path | None
    in_place: bool


def read(paths: Sequence[Path], output: Path | None, languages: tuple[str, str], filling: Filling) -> list[Document]:
    """Read everything and decide where it goes, so that a mistake shows before the model loads."""
    several = len(paths) > 1 or paths[0].is_dir()
    if several and output is None:
        raise click.UsageError("Give -o FOLDER for the translated files. To fill PO or XLIFF in place, give their own.")
    if output and not several and not output.resolve().parent.is_dir():
        raise click.UsageError(f"The folder {output.parent} does not exist; create it first.")
    if several and output and output.exists() and not output.is_dir():
        raise click.UsageError(f"With several inputs, -o must be a folder, and {output} is a file.")
    files = folders.members(paths, dispatch.DOCUMENTS, without=output)
    if any(suffix(member.path) == ".po" and not member.named for member in files):  # Their templates stay templates.
        kept = [member for member in files if member.named or suffix(member.path) != ".pot"]
        if templates := len(files) - len(kept):
            say(f"Passed over {templates:,} template(s) among the catalogues; name one to fill it.")
        files = kept
    drafts = list(folders.each(files, lambda member: [(member, dispatch.draft(member.path, *languages, filling))]))
    into_folder = output is not None and (several or output.is_dir())
    names = _names([member for member, _ in drafts])
    places = [output / name if output and into_folder else output for name in names]
    inputs = {member.path.resolve() for member in files}
    if len(set(names)) < len(names):
        raise click.UsageError("A template and a catalogue have one name; give only one of them.")
    documents = []
    for (member, draft), name, place in zip(drafts, names, places, strict=True):
        in_place = place is not None and place.resolve() == member.path.resolve()
        if place and into_folder and place.resolve() in inputs and not (in_place and dispatch.is_bilingual(place)):
            raise click.UsageError(
                f"The translation of {member.path} would replace {place}; give another folder to -o."
            )
        if place and into_folder and place.name != member.path.name and place.exists():
            raise click.UsageError(f"{place} exists; update it from {member.path} with msgmerge, and fill that.")
        documents.append(Document(f"{name} " * several, draft, place, in_place))
    return documents


def _names(files: list[folders.Member]) -> list[Path]:
    """Below the output folder. Equal names are told apart by their folders, and a template becomes a catalogue."""
    names = [member.name for member in files]
    if len(set(names)) < len(names):
        paths = [member.path.parent.resolve() / member.path.name for member in files]
        common = next(folder for folder in paths[0].parents if all(path.is_relative_to(folder) for path in paths))
        names = [path.relative_to(common) for path in paths]
    return [name.with_suffix(".po") if name.suffix.lower() == ".pot" else name for name in names]


def fill(documents: list[Document], translate: Translate, review: Review) -> None:
    """Nothing is written unless every document can be."""
    results = iter(translate([segment for document in documents for segment in document.draft.segments]))

    def recorder(label: str) -> Callable[[str, Result], None]:
        return lambda place, result: review.add(label + place, result)

    filled = [
        each.draft.write(list(islice(results, len(each.draft.segments))), recorder(each.label)) for each in documents
    ]
    for document, data in zip(documents, filled, strict=True):
        if document.label and document.destination:
            document.destination.parent.mkdir(parents=True, exist_ok=True)
        if document.draft.entries or not document.in_place:
            with streams.output(document.destination) as out:
                out.write(data)
    files = f" in {len(documents):,} files" * (len(documents) > 1)
    say(f"Filled {sum(document.draft.entries for document in documents):,} entries{files}.")
