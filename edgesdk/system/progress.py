"""Saying in the log that a long job is moving."""

import itertools
import logging
import time
from collections.abc import Callable

logger = logging.getLogger(__name__)

_EVERY_SECONDS = 5


def logged_progress(job: str, total: int) -> Callable[[], None]:
    """Logs the start of the job, and returns a function to call after each of its frames."""
    logger.info("%s: %d frames.", job, total)
    counts, last = itertools.count(1), time.monotonic()

    def step() -> None:
        nonlocal last
        done = next(counts)
        if time.monotonic() - last > _EVERY_SECONDS:
            last = time.monotonic()
            logger.info("%s: %d of %d frames.", job, done, total)

    return step
