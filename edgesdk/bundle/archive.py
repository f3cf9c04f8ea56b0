"""Reading and writing the bundle: one zip file, checked in full on load."""

import contextlib
import functools
import hashlib
import io
import os
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np

from edgesdk.bundle.earlier_formats import brought_up_to_date
from edgesdk.bundle.manifest import DETECTOR, FORMAT_VERSION, TRUNK, Graph, Manifest, Precision
from edgesdk.bundle.settings import BY_CLASS
from edgesdk.bundle.shared_weights import Insertion, StoredGraph, checksum_of, share_weights
from edgesdk.errors import BundleError, reported_as
from edgesdk.heads.grid import GridHead
from edgesdk.limits import MAX_BUNDLE_BYTES, MAX_FRAME_SIDE, MAX_MANIFEST_BYTES
from edgesdk.system.files import write_atomically

MODEL_SUFFIXES = frozenset({".ckpt", ".onnx", ".pt", ".pth", ".safetensors"})
MANIFEST = "manifest.json"
MANIFEST_CHECKSUM = "manifest.sha256"
# Weights barely compress, so only a zip bomb unpacks to many times its size.
_MAX_EXPANSION = 20
_CHUNK_BYTES = 1 << 18
_ID_CHARACTERS = 16
_IN_MEMORY = "the bundle in memory"

BundleSource = str | os.PathLike[str] | bytes | bytearray | memoryview | BinaryIO


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest
    files: Mapping[str, bytes]
    stored_checksum: str = field(default="", compare=False)
    """Of the manifest in its file. A changed copy has none."""

    @functools.cached_property
    def id(self) -> str:
        """It changes with the graphs and with the settings, since the manifest holds both."""
        return (self.stored_checksum or checksum_of(msgspec.json.encode(self.manifest)))[:_ID_CHARACTERS]

    def first_stage(self) -> "Bundle":
        """Without a classifier. The detector then has the lowest of its thresholds."""
        if self.manifest.classifier is None:
            return self
        lowest = {name: np.min(getattr(self.manifest.settings, name)) for name in BY_CLASS}
        return self.with_settings(**lowest).with_manifest(classifier=None)

    def with_settings(self, **given: Any) -> "Bundle":
        """A setting that is None stays as it is."""
        return self.with_manifest(settings=self.manifest.settings_with(given))

    def bare(self) -> "Bundle":
        """The network alone, for comparisons: it shows all of a frame of any size in one pass, filling its input."""
        geometry = self.manifest.geometry
        return self.with_settings(tile=False, roi="all", min_size=0, zone=(), ignore_zone=()).with_manifest(
            geometry=msgspec.structs.replace(geometry, imgsz=max(geometry.size)),
            data_sizes=None,
            frame_sizes=((1, 1), (MAX_FRAME_SIDE, MAX_FRAME_SIDE)),
            camera_sizes=None,
        )

    def graph(self, name: str, precision: Precision, backend: str) -> Graph | None:
        """The variant made for this back end, or else the one for any."""
        usable = [
            graph
            for graph in self.manifest.graphs
            if (graph.name, graph.precision) == (name, precision) and (not graph.backends or backend in graph.backends)
        ]
        return max(usable, key=lambda graph: bool(graph.backends), default=None)

    def with_graph(self, graph: Graph, model: bytes, probe: bytes) -> "Bundle":
        """A copy that holds this graph too, in place of any earlier one of the same variant."""
        graphs = (*(old for old in self.manifest.graphs if old.model_file != graph.model_file), graph)
        return self.with_manifest(graphs=graphs).with_files({graph.model_file: model, graph.probe_file: probe})

    def without_graphs(self, goes: Callable[[Graph], bool]) -> "Bundle":
        gone = {file for graph in filter(goes, self.manifest.graphs) for file in (graph.model_file, graph.probe_file)}
        checksums = {name: checksum for name, checksum in self.manifest.checksums.items() if name not in gone}
        graphs = tuple(graph for graph in self.manifest.graphs if not goes(graph))
        manifest = msgspec.structs.replace(self.manifest, graphs=graphs, checksums=checksums)
        return Bundle(manifest, {name: self.files[name] for name in checksums})

    def with_files(self, added: Mapping[str, bytes]) -> "Bundle":
        checksums = self.manifest.checksums | {name: checksum_of(content) for name, content in added.items()}
        return Bundle(self.with_manifest(checksums=checksums).manifest, {**self.files, **added})

    def with_manifest(self, **changes: object) -> "Bundle":
        return Bundle(msgspec.structs.replace(self.manifest, **changes), self.files)


def write_bundle(bundle: Bundle, path: Path) -> None:
    stored, graphs = share_weights(bundle.files)
    stated = msgspec.to_builtins(bundle.manifest) | {"format_version": FORMAT_VERSION, "stored_graphs": graphs}
    manifest = msgspec.json.format(msgspec.json.encode(stated))
    members = {MANIFEST: manifest, MANIFEST_CHECKSUM: checksum_of(manifest).encode(), **stored}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            # Stored, for a quick start; undated, so that the same inputs give the same bytes.
            archive.writestr(zipfile.ZipInfo(name), content)
    try:
        write_atomically(path, buffer.getvalue())
    except OSError as error:
        raise BundleError(f"Cannot write {path}: {error.strerror}.") from error


class _Storage(msgspec.Struct):
    checksums: dict[str, str] = {}
    stored_graphs: dict[str, StoredGraph] = {}


class _Members(Mapping[str, bytes]):
    """A checked bundle's files. Large ones are read again on demand: a warm start needs none of them."""

    def __init__(self, origin: Path | bytes, archive: zipfile.ZipFile, storage: _Storage) -> None:
        self._origin = origin.absolute() if isinstance(origin, Path) else origin
        self._checksums, self._graphs = storage.checksums, storage.stored_graphs
        self._small: dict[str, bytes] = {}
        large: dict[str, str] = {}
        for name, checksum in self._checksums.items():
            graph = self._graphs.get(name)
            parts: list[StoredGraph | Insertion] = [graph, *graph.weights] if graph else []
            members = [(part.member, part.checksum) for part in parts] or [(name, checksum)]
            size = sum(archive.getinfo(member).file_size for member, _ in members)
            if size > 2 * MAX_BUNDLE_BYTES:  # halved weights count double here
                raise ValueError(f"{name} is beyond the limit of {MAX_BUNDLE_BYTES:,} bytes")
            if size <= _CHUNK_BYTES:
                self._small[name] = self._read(archive, name)
            else:
                large.update(members)
        for name, checksum in large.items():
            _check(name, _chunks(archive, name), checksum)

    def __getitem__(self, name: str) -> bytes:
        if name not in self._checksums:
            raise KeyError(name)
        if name in self._small:
            return self._small[name]
        with _opened(self._origin) as archive:
            return self._read(archive, name)

    def _read(self, archive: zipfile.ZipFile, name: str) -> bytes:
        if name not in self._graphs:
            return _read_checked(archive, name, self._checksums[name])
        content = self._graphs[name].assemble(functools.partial(_read_checked, archive))
        _check(name, [content], self._checksums[name])
        return content

    def __contains__(self, name: object) -> bool:
        return name in self._checksums

    def __iter__(self) -> Iterator[str]:
        return iter(self._checksums)

    def __len__(self) -> int:
        return len(self._checksums)


def is_bundle(path: Path) -> bool:
    """Whether it looks like one. Nothing is checked."""
    with contextlib.suppress(BundleError), _opened(path):
        return True
    return False


def read_bundle(source: BundleSource) -> Bundle:
    """From a path, from bytes or from a binary file."""
    origin = _path_or_content(source)
    with _opened(origin) as archive:
        text = _read_member(archive, MANIFEST)
        stated = _checked_manifest(archive, text, _IN_MEMORY if isinstance(origin, bytes) else origin)
        manifest, storage = msgspec.convert(stated, Manifest), msgspec.convert(stated, _Storage)
        bundle = Bundle(manifest, _Members(origin, archive, storage), checksum_of(text))
        _check_consistency(bundle)
    return bundle


def _path_or_content(source: BundleSource) -> Path | bytes:
    if isinstance(source, str | os.PathLike):
        if (path := Path(source)).suffix.lower() in MODEL_SUFFIXES:
            raise BundleError(
                f"{path} is a model, not a bundle. Convert it first: edgesdk convert {path} -o model.edge"
            )
        return path
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)  # a copy, so that the caller may wipe a buffer
    if isinstance(source, io.TextIOBase) or not hasattr(source, "read"):
        raise BundleError(f"Got a {type(source).__name__}. Give a bundle as a path, bytes, or a file opened with 'rb'.")
    content = io.BytesIO()
    with reported_as(BundleError, "Cannot read the bundle"):
        while content.tell() <= MAX_BUNDLE_BYTES and (chunk := source.read(_CHUNK_BYTES)):
            content.write(chunk)
    return content.getvalue()


@contextlib.contextmanager
def _opened(origin: Path | bytes) -> Iterator[zipfile.ZipFile]:
    path = _IN_MEMORY if isinstance(origin, bytes) else origin
    try:
        file = io.BytesIO(origin) if isinstance(origin, bytes) else origin.open("rb")
    except OSError as error:
        raise BundleError(f"Cannot open the bundle {path}: {error.strerror}.") from error
    try:
        with file, zipfile.ZipFile(file) as archive:
            _check_sizes(archive, path, file.seek(0, os.SEEK_END))
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, OSError, RuntimeError, TypeError, ValueError) as error:
        raise BundleError(f"{path} is damaged, altered or not a bundle: {error}. Copy or convert it again.") from error


def _check_sizes(archive: zipfile.ZipFile, path: Path | str, size: int) -> None:
    unpacked = sum(member.file_size for member in archive.infolist())
    limit = min(MAX_BUNDLE_BYTES, MAX_MANIFEST_BYTES + _MAX_EXPANSION * size)
    if unpacked > limit:
        raise BundleError(f"{path} unpacks to {unpacked:,} bytes; the limit for a file of its size is {limit:,}.")
    if archive.getinfo(MANIFEST).file_size > MAX_MANIFEST_BYTES:
        raise BundleError(f"The manifest of {path} is beyond the limit of {MAX_MANIFEST_BYTES:,} bytes.")


def _chunks(archive: zipfile.ZipFile, name: str) -> Iterator[bytes]:
    member = archive.getinfo(name)
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} is neither stored nor deflated")
    with archive.open(member) as file:
        while chunk := file.read(_CHUNK_BYTES):  # a bare read() would inflate past the stated size
            yield chunk


def _check(name: str, chunks: Iterable[bytes], checksum: str) -> None:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    if digest.hexdigest() != checksum:
        raise ValueError(f"{name} does not match its checksum")


def _read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    return b"".join(_chunks(archive, name))


def _read_checked(archive: zipfile.ZipFile, name: str, checksum: str) -> bytes:
    content = _read_member(archive, name)
    _check(name, [content], checksum)
    return content


class _Versioned(msgspec.Struct):
    format_version: int


def _checked_manifest(archive: zipfile.ZipFile, text: bytes, path: Path | str) -> dict[str, Any]:
    version = msgspec.json.decode(text, type=_Versioned).format_version
    if version > FORMAT_VERSION:
        raise BundleError(
            f"{path} has bundle format {version}, newer than the {FORMAT_VERSION} that this edgesdk reads. "
            "Upgrade edgesdk."
        )
    _check(MANIFEST, [text], _read_member(archive, MANIFEST_CHECKSUM).decode())
    stated: dict[str, Any] = msgspec.json.decode(text)
    return stated if version == FORMAT_VERSION else brought_up_to_date(stated)


def _check_consistency(bundle: Bundle) -> None:
    manifest = bundle.manifest
    head, geometry = manifest.head, manifest.geometry
    for graph in manifest.graphs:
        if not {graph.model_file, graph.probe_file} <= bundle.files.keys():
            raise ValueError(f"{graph.model_file} or its probe is missing")
    detector = bundle.graph(DETECTOR, "fp32", backend="")
    if detector is None or detector.input.shape != (1, 3, geometry.height, geometry.width):
        raise ValueError("it has no FP32 detector of the size that its manifest states")
    if len(manifest.names) != head.num_classes:
        raise ValueError("its class names do not fit its head")
    for name in BY_CLASS:
        if isinstance(values := getattr(manifest.settings, name), tuple) and len(values) != len(manifest.final_names):
            raise ValueError(f"its values of {name} do not fit its classes")
    if classifier := manifest.classifier:
        for batch in {1, *classifier.batches}:
            stage = bundle.graph(classifier.graph_name(batch), "fp32", backend="")
            shapes = stage and [tensor.shape for tensor in (stage.input, *stage.outputs)]
            expected = [(batch, 3, classifier.size, classifier.size), (batch, len(classifier.names))]
            if batch not in classifier.batches or shapes != expected:
                raise ValueError("its classifier does not fit its graphs")
    for sparse in manifest.sparse:
        trunks = [graph for graph in manifest.graphs if graph.name == TRUNK]
        needed = {sparse.logits, sparse.features} - {""}
        has_inputs = all(needed <= {output.name for output in trunk.outputs} for trunk in trunks)
        strides = [level.stride for level in head.levels] if isinstance(head, GridHead) else []
        if not has_inputs or sparse.stride not in strides:
            raise ValueError(f"its sparse head at stride {sparse.stride} does not fit its trunk")
    if not head.outputs(geometry.size).items() <= {(output.name, output.shape) for output in detector.outputs}:
        raise ValueError("its head does not fit its graph")
