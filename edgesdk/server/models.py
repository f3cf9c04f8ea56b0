"""The bundles that the server holds. Each has a name, and follows its own file."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from edgesdk.detector import Detector
from edgesdk.server.health import Problem
from edgesdk.server.refusals import Refusal
from edgesdk.writers.text import local_time

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.25


class Model:
    def __init__(self, name: str, path: Path, options: Mapping[str, Any]) -> None:
        self.name, self._path = name, path
        self._state_when_read = _file_state(path)
        self.detector = Detector(path, **options)
        self._loaded_at = time.time()
        self._failed_reload: Problem | None = None

    def running(self) -> dict[str, str]:
        return {name: getattr(self.detector, name) for name in ("bundle_id", "backend", "device", "precision")}

    def facts(self) -> dict[str, Any]:
        origin = {"file": str(self._path), "loaded": local_time(self._loaded_at)}
        return {**self.running(), "names": self.detector.names, **origin}

    def problem(self) -> Problem | None:
        return self._failed_reload

    def demand(self, wanted: str | None, judged_by: str | None = None) -> None:
        """Without `judged_by`, it is the bundle that runs now which must be the wanted one."""
        if wanted is not None:
            with self.detector.lend() as inspector:
                if (running := judged_by or inspector.bundle.id) != wanted:
                    raise Refusal("other_bundle", f"The model {self.name} runs the bundle {running}, and not {wanted}.")

    def follow_file(self, stop: threading.Event, count: Callable[[str, str], None]) -> None:
        """`count` gets the model's name, and whether a reload was done or failed."""
        seen, refused_for, detector = self._state_when_read, None, self.detector
        while not stop.wait(_POLL_SECONDS):
            before, seen = seen, _file_state(self._path)
            if seen != before:  # a file that is still being copied gets time
                continue
            # A bundle that did not suit the frames is tried again when other frames come.
            if seen == self._state_when_read and (not self._failed_reload or detector.usual_frames() == refused_for):
                continue
            self._state_when_read, refused_for = seen, detector.usual_frames()
            try:
                detector.reload(self._path)
            except Exception as error:
                message = f"The bundle {detector.bundle_id} stays, since the new one was refused. {error}"
                self._failed_reload = Problem(message)
                logger.warning("%s: %s", self.name, message)
            else:
                self._failed_reload, self._loaded_at = None, time.time()
            count(self.name, "failed" if self._failed_reload else "done")


class Models(dict[str, Model]):
    def meant_by(self, name: str | None) -> Model | None:
        """The one to which a request is booked, even if it is refused."""
        return next(iter(self.values())) if len(self) == 1 else self.get(name or "")

    def pick(self, name: str | None) -> Model:
        model = self.meant_by(name)
        if model is None or name not in (None, model.name):
            fault = "This server has several models" if name is None else f"There is no model {name!r}"
            raise Refusal("bad_request" if name is None else "not_found", f"{fault}. Set model to {' or '.join(self)}.")
        return model


def _file_state(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
