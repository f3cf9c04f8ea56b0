"""The class names of a bundle: recorded or given, never invented."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import yaml

from edgesdk.converters.importers.source import class_names
from edgesdk.errors import OptionError

GivenNames = Sequence[str] | str | os.PathLike[str] | None


def known_names(given: GivenNames, recorded: tuple[str, ...] | None) -> tuple[str, ...] | None:
    return recorded if given is None else class_names(_parse(given) if isinstance(given, str | os.PathLike) else given)


def choose_names(
    given: GivenNames, recorded: tuple[str, ...] | None, count: int, option: str = "names"
) -> tuple[str, ...]:
    names = known_names(given, recorded)
    flag = f"--{option.replace('_', '-')} ({option}=)"
    if names is None:
        raise OptionError(f"This model records no class names. Pass its {count}, in training order, as {flag}.")
    if len(names) != count:
        raise OptionError(
            f"The model scores {count} classes, but has {len(names)} names: {', '.join(names)}. "
            f"Pass one for each, in training order, as {flag}."
        )
    return names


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
