"""`edgesdk serve` in a process of its own, for the benchmark and the tests."""

import contextlib
import http.client
import json
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from urllib.parse import urlencode


class Served(NamedTuple):
    process: "subprocess.Popen[str]"
    port: int

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)

    def call(self, path: str, body: Any = None, **headers: str) -> tuple[int, Any]:
        """On a new connection."""
        with contextlib.closing(self.connect()) as connection:
            return call(connection, path, body, **headers)


def raw_path(frame: Any, route: str = "/predict", **more: object) -> str:
    return f"{route}?{urlencode(dict(width=frame.shape[1], height=frame.shape[0], channels=frame[0, 0].size, **more))}"


def soon(condition: Callable[[], object], seconds: float = 30) -> None:
    give_up = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.05)


def call(connection: http.client.HTTPConnection, path: str, body: Any = None, **headers: str) -> tuple[int, Any]:
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    connection.request("GET" if body is None else "POST", path, body, named)
    reply = connection.getresponse()
    content = reply.read()
    return reply.status, json.loads(content) if reply.getheader("content-type") == "application/json" else content


@contextlib.contextmanager
def served(*arguments: object, port: int = 0) -> Iterator[Served]:
    command = [sys.executable, "-m", "edgesdk", "--quiet", "serve", *map(str, arguments), "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout is not None
            ready = re.fullmatch(r"Listening on http://127\.0\.0\.1:(\d+)/\n", process.stdout.readline())
            assert ready, "the server did not start"
            yield Served(process, int(ready[1]))
        finally:
            process.kill()
