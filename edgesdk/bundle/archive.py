"""Reading and writing the bundle: one zip file, checked in full on load."""

import contextlib
import hashlib
import io
import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec

from edgesdk.bundle.manifest import DETECTOR, FORMAT_VERSION, TRUNK, Graph, Manifest, Precision
from edgesdk.errors import BundleError
from edgesdk.heads.grid import GridHead
from edgesdk.limits import MAX_BUNDLE_BYTES, MAX_MANIFEST_BYTES
from edgesdk.system.files import write_atomically

MODEL_SUFFIXES = frozenset({".onnx", ".pt", ".pth", ".safetensors"})
MANIFEST = "manifest.json"
MANIFEST_CHECKSUM = "manifest.sha256"
# Weights barely compress, so only a zip bomb unpacks to many times its size.
_MAX_EXPANSION = 20
_CHUNK_BYTES = 1 << 18


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest
    files: Mapping[str, bytes]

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

    def with_files(self, added: Mapping[str, bytes]) -> "Bundle":
        checksums = self.manifest.checksums | {name: _checksum(content) for name, content in added.items()}
        return Bundle(self.with_manifest(checksums=checksums).manifest, {**self.files, **added})

    def with_manifest(self, **changes: object) -> "Bundle":
        return Bundle(msgspec.structs.replace(self.manifest, **changes), self.files)


def write_bundle(bundle: Bundle, path: Path) -> None:
    bundle = bundle.with_manifest(format_version=bundle.manifest.oldest_format())
    manifest = msgspec.json.format(msgspec.json.encode(bundle.manifest))
    members = {MANIFEST: manifest, MANIFEST_CHECKSUM: _checksum(manifest).encode(), **bundle.files}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            # Stored, for a quick start; undated, so that the same inputs give the same bytes.
            archive.writestr(zipfile.ZipInfo(name), content)
    try:
        write_atomically(path, buffer.getvalue())
    except OSError as error:
        raise BundleError(f"Cannot write {path}: {error.strerror}.") from error


class _Members(Mapping[str, bytes]):
    """A checked bundle's files. Large ones are read again on demand: a warm start needs none of them."""

    def __init__(self, path: Path, archive: zipfile.ZipFile, checksums: Mapping[str, str]) -> None:
        self._path, self._checksums = path.absolute(), checksums
        self._small = {}
        for name, checksum in checksums.items():
            if archive.getinfo(name).file_size <= _CHUNK_BYTES:
                self._small[name] = _read_checked(archive, name, checksum)
            else:
                _check(name, _chunks(archive, name), checksum)

    def __getitem__(self, name: str) -> bytes:
        checksum = self._checksums[name]
        if name in self._small:
            return self._small[name]
        with _opened(self._path) as archive:
            return _read_checked(archive, name, checksum)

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


def read_bundle(path: str | os.PathLike[str]) -> Bundle:
    path = Path(path)
    if path.suffix.lower() in MODEL_SUFFIXES:
        raise BundleError(f"{path} is a model, not a bundle. Convert it first: edgesdk convert {path} -o model.edge")
    with _opened(path) as archive:
        manifest = _read_manifest(archive, path)
        bundle = Bundle(manifest, _Members(path, archive, manifest.checksums))
        _check_consistency(bundle)
    return bundle


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        file = path.open("rb")
    except OSError as error:
        raise BundleError(f"Cannot open the bundle {path}: {error.strerror}.") from error
    try:
        with file, zipfile.ZipFile(file) as archive:
            _check_sizes(archive, path)
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, OSError, RuntimeError, ValueError) as error:
        raise BundleError(f"{path} is damaged, altered or not a bundle: {error}. Copy or convert it again.") from error


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _check_sizes(archive: zipfile.ZipFile, path: Path) -> None:
    unpacked = sum(member.file_size for member in archive.infolist())
    limit = min(MAX_BUNDLE_BYTES, MAX_MANIFEST_BYTES + _MAX_EXPANSION * path.stat().st_size)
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


def _read_manifest(archive: zipfile.ZipFile, path: Path) -> Manifest:
    version = msgspec.json.decode(_read_member(archive, MANIFEST), type=_Versioned).format_version
    if version > FORMAT_VERSION:
        raise BundleError(
            f"{path} has bundle format {version}, newer than the {FORMAT_VERSION} that this edgesdk reads. "
            "Upgrade edgesdk."
        )
    checksum = _read_member(archive, MANIFEST_CHECKSUM).decode()
    return msgspec.json.decode(_read_checked(archive, MANIFEST, checksum), type=Manifest)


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
    if classifier := manifest.classifier:
        for batch in {1, *classifier.batches}:
            stage = bundle.graph(classifier.graph_name(batch), "fp32", backend="")
            shapes = stage and [tensor.shape for tensor in (stage.input, *stage.outputs)]
            expected = [(batch, 3, classifier.size, classifier.size), (batch, len(classifier.names))]
            if batch not in classifier.batches or shapes != expected:
                raise ValueError("its classifier does not fit its graphs")
    for sparse in manifest.sparse:
        trunks = [graph for graph in manifest.graphs if graph.name == TRUNK]
        has_inputs = all({sparse.gate, sparse.features} <= {output.name for output in t.outputs} for t in trunks)
        strides = [level.stride for level in head.levels] if isinstance(head, GridHead) else []
        if not has_inputs or sparse.stride not in strides:
            raise ValueError(f"its sparse head at stride {sparse.stride} does not fit its trunk")
    if not head.outputs(geometry.size).items() <= {(output.name, output.shape) for output in detector.outputs}:
        raise ValueError("its head does not fit its graph")
