"""Going on in a slower way where the fastest fails on a GPU. Each such step is a warning, and is remembered."""

import logging
from collections.abc import Callable
from typing import TypeVar

from edgesdk.errors import BackendError, InferenceError, SelfCheckError
from edgesdk.runtimes.base import Runtime
from edgesdk.runtimes.cache import cached_files, clear_cache, read_entry

logger = logging.getLogger(__name__)

_LABEL = "step-down-"
Loaded = TypeVar("Loaded")


def or_step_down(
    runtime: Runtime, subject: object, change: str, first: Callable[[], Loaded], otherwise: Callable[[], Loaded]
) -> Loaded:
    """`subject` identifies what is loaded, and `change` says in a sentence what `otherwise` does."""
    entry = runtime.cache_entry(subject, change, label=_LABEL)
    known, steps_before = (entry.read() or b"").decode(), len(runtime.step_downs)
    if not (message := known):
        try:
            return first()
        except (BackendError, InferenceError, SelfCheckError) as error:
            message = f"{change} On {runtime.device} the faster way failed, and `edgesdk warm` tries it again. {error}"
    del runtime.step_downs[steps_before:]
    logger.warning("%s", message)
    loaded = otherwise()
    if not known:  # only now, since a fault that stops both ways may pass
        entry.write(message.encode())
    runtime.step_downs.insert(steps_before, message)
    return loaded


def remembered_step_downs() -> list[str]:
    return sorted(content.decode() for file in cached_files(_LABEL) if (content := read_entry(file)))


def forget_step_downs() -> None:
    clear_cache(_LABEL)
