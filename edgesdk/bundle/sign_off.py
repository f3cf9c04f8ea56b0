"""What a bundle stores for its sign-off: the targets, and which frames can prove nothing about it."""

from typing import Annotated

from msgspec import Meta, Struct

from edgesdk.options import Share

Recall = Annotated[float, Meta(gt=0, le=1)]
FINGERPRINT_BYTES = 64
Fingerprint = Annotated[bytes, Meta(min_length=FINGERPRINT_BYTES, max_length=FINGERPRINT_BYTES)]


class Targets(Struct, frozen=True):
    max_escapes: Share | None = None
    """The share of bad parts that may get through."""
    max_false_rejects: Share | None = None
    """The share of good parts that may be rejected."""
    recall: Recall | dict[str, Recall] | None = None
    """For every class, or for some by name."""

    def __bool__(self) -> bool:
        return self.max_escapes is not None or self.max_false_rejects is not None or bool(self.recall)

    def recall_of(self, name: str) -> float | None:
        return self.recall.get(name) if isinstance(self.recall, dict) else self.recall

    def describe(self) -> str:
        shares = {"escapes": self.max_escapes, "false rejects": self.max_false_rejects}
        parts = [f"at most {100 * share:g}% {name}" for name, share in shares.items() if share is not None]
        if isinstance(self.recall, dict):
            parts += [f"a recall of {recall:g} for {name}" for name, recall in self.recall.items()]
        elif self.recall:
            parts.append(f"a recall of {self.recall:g} in every class")
        return ", ".join(parts)


class SignOff(Struct, frozen=True):
    targets: Targets = Targets()
    threshold_frames: tuple[Fingerprint, ...] = ()
    """Of the frames that chose the thresholds."""
    calibration_frames: tuple[Fingerprint, ...] = ()
    """Of the frames that calibrated INT8, or chose its layers."""
    pruning_frames: tuple[Fingerprint, ...] = ()
    """Of the frames that a pruned network learnt from, or that chose it."""
