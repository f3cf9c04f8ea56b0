"""Storing each weight once. A bundle's graphs share most of theirs, and FP16's follow from FP32's."""

import hashlib
from collections.abc import Callable, Mapping
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from edgesdk.bundle.onnx_reader import weight_spans

# Smaller ones stay in their graph.
_LEAST_BYTES = 4096


class Insertion(Struct, frozen=True, array_like=True):
    position: Annotated[int, Meta(ge=0)]
    """In the graph without its weights."""
    checksum: str
    """Of the stored weights, which is also their name."""
    halved: bool
    """They are stored in FP32, and the graph holds them rounded to FP16."""

    @property
    def member(self) -> str:
        return f"weights/{self.checksum}"


class StoredGraph(Struct, frozen=True):
    """An ONNX file with its weights cut out."""

    member: str
    checksum: str
    weights: tuple[Insertion, ...]

    def assemble(self, read: Callable[[str, str], bytes]) -> bytes:
        """`read` takes a member's name and its checksum."""
        rest, parts, start = read(self.member, self.checksum), [], 0
        for weights in self.weights:
            content = read(weights.member, weights.checksum)
            parts += [rest[start : weights.position], _halved(content) if weights.halved else content]
            start = weights.position
        return b"".join([*parts, rest[start:]])


def checksum_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def share_weights(files: Mapping[str, bytes]) -> tuple[dict[str, bytes], dict[str, StoredGraph]]:
    """The members that stand for these files, and how to assemble the graphs among them."""
    members, graphs = dict(files), {}
    halves: dict[str, str] = {}
    for name in sorted((name for name in files if name.endswith(".onnx")), key=lambda name: ".fp32." not in name):
        model, rest, insertions, start = members[name], bytearray(), [], 0
        for span, is_fp32 in weight_spans(model):
            if len(content := model[span]) < _LEAST_BYTES:
                continue
            rest += model[start : span.start]
            checksum, start = checksum_of(content), span.stop
            insertions.append(Insertion(len(rest), halves.get(checksum, checksum), checksum in halves))
            if insertions[-1].member not in members:
                members[insertions[-1].member] = content
                halves |= {checksum_of(_halved(content)): checksum} if is_fp32 else {}
        if insertions:
            members[f"{name}.rest"] = bytes(rest + members.pop(name)[start:])
            graphs[name] = StoredGraph(f"{name}.rest", checksum_of(members[f"{name}.rest"]), tuple(insertions))
    return members, graphs


def _halved(content: bytes) -> bytes:
    with np.errstate(over="ignore"):
        return np.frombuffer(content, "<f4").astype("<f2").tobytes()
