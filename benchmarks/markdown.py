"""Printing a benchmark's table as the docs hold it."""

from collections.abc import Iterable, Sequence

from edgesdk.evaluation.doctor import describe_machine
from edgesdk.runtimes.native.runtime import NativeRuntime


def print_markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |")
    print()


def print_machine() -> None:
    facts = describe_machine() | {"native level": NativeRuntime().isa.name}
    print("; ".join(f"{key} {value}" for key, value in facts.items()))
