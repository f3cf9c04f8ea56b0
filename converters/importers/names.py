"""The class names of a bundle: recorded or given, never invented."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

import yaml

from edgesdk.converters.importers.source import class_names
from edgesdk.errors import OptionError

GivenNames = Sequence[str] | str | os.PathLike[str] | None
SPARE = "_"
"""In given names, it stands for a column of scores that is no class."""


def known_names(given: GivenNames, recorded: tuple[str, ...] | None) -> tuple[str, ...] | None:
    if given is None:
        return recorded
    listed = _parse(given) if isinstance(given, str | os.PathLike) else given
    if isinstance(listed, Sequence) and not isinstance(listed, str) and any(name in (None, "") for name in listed):
        raise OptionError(f"A class name is empty. For a column that is no class, write {SPARE}.")
    names = class_names(listed)
    if names and set(names) == {SPARE}:
        raise OptionError(f"The names hold no class: {SPARE} stands for a column that is none.")
    return names


def choose_names(given: GivenNames, recorded: tuple[str, ...] | None, count: int, option: str) -> tuple[str, ...]:
    """For a classifier, all of whose columns are classes."""
    names = known_names(given, recorded)
    flag = f"--{option.replace('_', '-')} ({option}=)"
    if names is None:
        raise OptionError(f"This model records no class names. Pass its {count}, in training order, as {flag}.")
    if len(names) != count:
        raise OptionError(
            f"The model scores {count} classes, but has {len(names)} names: {', '.join(names)}. "
            f"Pass one for each, in training order, as {flag}."
        )
    if given is not None and SPARE in names:
        raise OptionError(f"A classifier names every box, so {SPARE} cannot stand in {flag}. Give each column a name.")
    return names


def names_option(names: Sequence[str], kept: Sequence[int], columns: int, option: str = "--names") -> str:
    """The option, ready for a shell, that puts each name in its column."""
    by_column = dict(zip(kept, names, strict=True))
    text = ",".join(by_column.get(column, SPARE) for column in range(columns))
    return f"{option} {shlex.quote(text)}"


def _parse(text: str | os.PathLike[str]) -> object:
    """A data.yaml, a text file with a name on each line, or names between commas."""
    path = Path(text)
    suffix = path.suffix.lower()
    if isinstance(text, str) and suffix not in (".yaml", ".yml", ".txt", ".names"):
        return [name.strip() for name in text.split(",") if name.strip()]
    try:
        content = path.read_text("utf-8-sig")
        if suffix not in (".yaml", ".yml"):
            return [line.strip() for line in content.splitlines() if line.strip()]
        settings = yaml.load(content, yaml.BaseLoader)  # so that a class called "no" stays a word
    except (OSError, UnicodeError, yaml.YAMLError) as error:
        raise OptionError(f"Cannot read class names from {path}: {error}") from error
    return settings.get("names") if isinstance(settings, Mapping) else settings
