"""Filling in a page, and making sure that no earlier page outlives a run that failed."""

import contextlib
import datetime
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from edgesdk.evaluation.acceptance import Outcome
from edgesdk.evaluation.doctor import describe_machine
from edgesdk.system.files import write_atomically


class Verdict(NamedTuple):
    outcome: Outcome | Literal["measured", "verified", "not worse"]
    """Only a target can be passed."""
    lines: Sequence[str]


class LayerCost(NamedTuple):
    name: str
    flops: int
    ms: float


@contextlib.contextmanager
def fresh_page(path: Path | None, title: str) -> Iterator[None]:
    """The earlier page goes at once, in case the run is killed. After an error, a page gives its message."""
    if path is None:
        yield
        return
    path.unlink(missing_ok=True)
    try:
        yield
    except Exception as error:
        render(path, "base.html", title, Verdict("failed", ["The command ended with an error.", str(error)]))
        raise


def render(path: Path, template: str, title: str, verdict: Verdict, **parts: Any) -> None:
    import jinja2  # a device has none, and runs the same commands without a page

    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    page = templates.get_template(template).render(
        **parts, title=title, verdict=verdict, machine=describe_machine(), today=datetime.date.today()
    )
    write_atomically(path, page.encode(errors="replace"))


def name_of_set(data: object) -> str:
    return "/".join(Path(str(data)).absolute().parts[-2:])
