"""Starting and stopping the server."""

import contextlib
import signal
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from uvicorn.server import HANDLED_SIGNALS

from edgesdk.server.access import check_exposed_safely
from edgesdk.server.activity import Activity
from edgesdk.server.app import create_app
from edgesdk.server.bodies import Limits
from edgesdk.server.connections import HttpServer, listening
from edgesdk.server.inspection import Inspection
from edgesdk.server.models import Model, Models
from edgesdk.server.sources import Source
from edgesdk.server.workers import Workers
from edgesdk.writers import Keeper


def serve(
    bundles: Mapping[str, Path],
    sources: Sequence[tuple[str, str]],
    *,
    host: str,
    port: int,
    token: str | None,
    limits: Limits,
    keep: Path | None,
    keep_mb: float,
    streaming: Mapping[str, Any],
    on_ready: Callable[[str], None],
    **options: Any,
) -> None:
    """Returns after SIGTERM or Ctrl-C, once the requests in progress are answered.

    Each of `sources` is a model's name and what it inspects. `streaming` is for those, and `options` for `Detector`.
    """
    check_exposed_safely(host, token)
    models, stop = Models(), threading.Event()
    with contextlib.ExitStack() as opened:
        keeper = opened.enter_context(Keeper(keep, keep_mb)) if keep else None
        for name, path in bundles.items():
            models[name] = Model(name, path, options)
            # This compiles for throughput now, so that no request waits for that.
            opened.enter_context(models[name].detector).predict_batch([])
        listener, activity = opened.enter_context(listening(host, port)), Activity(models, keeper)
        workers = Workers(max(model.detector.workers for model in models.values()), limits.queue)
        inspection = Inspection(activity, workers, limits, token)
        activity.checks[""]["stuck"] = workers.problem
        for close in (inspection.strips.break_off, workers.close, stop.set):
            opened.callback(close)

        for model in models.values():
            threading.Thread(target=model.follow_file, args=(stop, activity.metrics.count_reload), daemon=True).start()
        for number, (name, address) in enumerate(sources, 1):
            source, checks = Source(address, models[name], activity, streaming), activity.checks[name]
            checks[f"source {number}" if "source" in checks else "source"] = source.problem
            threading.Thread(target=source.watch, args=(stop,), daemon=True).start()

        server = HttpServer(create_app(inspection, activity, token))
        # Uvicorn repeats the signal after it has stopped, and that must not end the process before the clean-up.
        for number in HANDLED_SIGNALS:
            opened.callback(signal.signal, number, signal.signal(number, server.handle_exit))
        on_ready(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/")
        server.run([listener])
