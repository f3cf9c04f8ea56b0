"""A camera, video or folder that the server inspects by itself."""

import functools
import logging
import threading
import time
from collections.abc import Mapping
from typing import Any

from edgesdk.server.activity import Activity
from edgesdk.server.health import Problem
from edgesdk.server.models import Model
from edgesdk.server.refusals import Refusal
from edgesdk.server.verdicts import Verdict, verdict_of
from edgesdk.streams.addresses import without_secrets
from edgesdk.streams.results import Results
from edgesdk.streams.stream import resolve_source

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 2


class Source:
    def __init__(self, source: str, model: Model, activity: Activity, options: Mapping[str, Any]) -> None:
        """`options` are for `Detector.stream`."""
        self._name, self._model, self._activity = without_secrets(source), model, activity
        self._open = functools.partial(
            model.detector.stream, source, on_error="yield", deadline=None, on_withheld=self._record_withheld, **options
        )
        self._first: Results | None = self._open()  # now, so that a mistake in it ends the command
        self._is_live, self._patience = resolve_source(source, None)[1], options["timeout"] / 2
        self._last_frame, self._has_failed = time.monotonic(), False
        self._withheld = self._deducted = 0
        self._known: Problem | None = Problem(f"{self._name} has given no frame yet.")
        self._has_ended = False

    def problem(self) -> Problem | None:
        silence = time.monotonic() - self._last_frame
        if silence > self._patience and not (self._has_ended or self._has_failed):
            return Problem(f"{self._name} has given no good frame for {silence:.0f} s.", is_failing=True)
        return self._known

    def watch(self, stop: threading.Event) -> None:
        """A camera that fails is tried again. A video or a folder is inspected once, even if it is damaged."""
        while True:
            try:
                results, self._first = self._first or self._open(), None
                self._record_all(results)
                self._known = Problem(f"{self._name} has ended.")
            except Exception as error:
                if not stop.is_set() and self._known != (str(error), True):
                    logger.warning("%s", str(error))
                self._known, self._has_failed = Problem(str(error), is_failing=True), True
            self._has_ended = not self._is_live
            if self._has_ended or stop.wait(_RETRY_SECONDS):
                return

    def _record_all(self, results: Results) -> None:
        for number, result in enumerate(results):
            self._last_frame, self._known, self._has_failed = time.monotonic(), None, False
            # The stream counts the frames that it withheld as dropped, and those are recorded already.
            withheld = self._withheld - self._deducted
            self._deducted += min(withheld, result.dropped) if number else withheld
            if (dropped := result.dropped - withheld) > 0:
                self._activity.record_dropped(self._model.name, dropped, is_start=not number)
            part = result.source if result.fps is None and not self._is_live else f"{result.source} #{result.index}"
            self._activity.record(verdict_of(result, self._model, part, result.seconds))

    def _record_withheld(self, reason: str) -> None:
        self._withheld += 1
        refusal = Refusal("camera", f"The frame of {self._name} is not usable: {reason}.")
        self._activity.record(Verdict(self._model, self._name, refusal))
