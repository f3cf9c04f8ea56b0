"""Starting and stopping the server."""

import contextlib
import logging
import signal
import socket
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import uvicorn

from edgesdk.detector import Detector
from edgesdk.errors import OptionError
from edgesdk.server.access import check_exposed_safely
from edgesdk.server.activity import Activity
from edgesdk.server.app import create_app
from edgesdk.server.background import file_state, follow_bundle, watch_source
from edgesdk.server.bodies import Limits

_MOST_CONNECTIONS = 512
_IDLE_SECONDS = 600  # a station may wait long for its next part, on one connection


def serve(
    bundle: Path,
    *,
    host: str,
    port: int,
    token: str | None,
    limits: Limits,
    source: str | None,
    on_ready: Callable[[str], None],
    **options: Any,
) -> None:
    """Returns after SIGTERM or Ctrl-C, once the requests in progress are answered. `options` are for `Detector`."""
    check_exposed_safely(host, token)
    state, stop = file_state(bundle), threading.Event()
    problems: dict[str, str] = {}
    with contextlib.ExitStack() as opened:
        detector = opened.enter_context(Detector(bundle, **options))
        detector.predict_batch([])  # compiles for throughput now, so that no request waits for that
        listener, activity = opened.enter_context(_listening(host, port)), Activity(detector)
        pool = opened.enter_context(ThreadPoolExecutor(detector.workers, "edgesdk"))
        config = uvicorn.Config(
            create_app(detector, activity, pool, limits, token, problems),
            log_config=None,
            log_level=logging.ERROR,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            limit_concurrency=_MOST_CONNECTIONS + limits.queue,
            timeout_keep_alive=_IDLE_SECONDS,
        )
        server, shared = uvicorn.Server(config), (detector, activity, problems, stop)
        threading.Thread(target=follow_bundle, args=(bundle, state, *shared), daemon=True).start()
        if source is not None:
            first = detector.stream(source, on_error="yield")  # here, so that a mistake in it ends the command
            threading.Thread(target=watch_source, args=(source, first, *shared), daemon=True).start()
        opened.callback(stop.set)
        # Uvicorn repeats the signal after it has stopped, and that must not end the process before the clean-up.
        for number in (signal.SIGTERM, signal.SIGINT):
            opened.callback(signal.signal, number, signal.signal(number, server.handle_exit))
        on_ready(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/")
        server.run([listener])


def _listening(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=1024
        )
    except OSError as error:
        raise OptionError(f"Cannot listen on {host}, port {port}: {error}. Choose another --host or --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or else a reply's body waits for 40 ms
    return listener
