"""Uvicorn, changed so that no caller's way of connecting or leaving costs a frame its answer."""

import asyncio
import contextlib
import logging
import socket
from typing import Any, ClassVar

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from edgesdk.errors import OptionError

# Together they stay under the 512 sockets that `select` takes on Windows.
_MOST_SILENT, _MOST_CALLERS = 200, 300
# The loop accepts this many before it reads from any. It is below _MOST_SILENT, so each gets its turn to speak.
_ACCEPTED_AT_ONCE, _BACKLOG = 50, 1024
_BODY_BYTES_AT_ONCE = 1 << 20
_IDLE_SECONDS = 600  # a station may wait long for its next part, on one connection


class Connection(HttpToolsProtocol):
    """When there are too many, the oldest that waits for no answer makes room. Silent ones push out no caller."""

    _silent: ClassVar[dict["Connection", None]] = {}
    _callers: ClassVar[dict["Connection", None]] = {}
    _closes_after_body = False

    def connection_made(self, transport: Any) -> None:  # type: ignore[override,unused-ignore]
        super().connection_made(transport)
        self._join(self._silent, _MOST_SILENT)

    def connection_lost(self, exc: Exception | None) -> None:
        self._leave()
        super().connection_lost(exc)

    def on_headers_complete(self) -> None:
        self._join(self._callers, _MOST_CALLERS)
        super().on_headers_complete()
        # To close while a refused body still comes would reset the connection, and the caller would miss the refusal.
        self._closes_after_body = not (self.cycle.keep_alive and self.parser.should_keep_alive())
        self.cycle.keep_alive = True
        self.headers[:] = [header for header in self.headers if header[0] != b"connection"]  # old uvicorn looks here

    def on_body(self, body: bytes) -> None:
        """Uvicorn would stop reading, and wake the route, after each 64 kB."""
        if self._is_owed_answer() and len(self.cycle.body) + len(body) < _BODY_BYTES_AT_ONCE:
            self.cycle.body += body
        else:
            super().on_body(body)

    def on_message_complete(self) -> None:
        super().on_message_complete()
        if self._closes_after_body:
            self.shutdown()

    def on_response_complete(self) -> None:
        if self._closes_after_body and self.cycle.response_complete and not self.transport.is_closing():
            with contextlib.suppress(OSError):
                self.transport.write_eof()
        super().on_response_complete()

    def eof_received(self) -> bool:  # type: ignore[override]
        """A caller may close its sending side after a whole request, and still read."""
        if stays_open := self._is_owed_answer() and not self.cycle.more_body:
            self.shutdown()
        return stays_open

    def _is_owed_answer(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _join(self, group: dict["Connection", None], most: int) -> None:
        self._leave()
        group[self] = None
        if len(group) > most:
            spare = next((each for each in group if not each._is_owed_answer()), self)
            spare._leave()
            spare.transport.abort()

    def _leave(self) -> None:
        self._silent.pop(self, None)
        self._callers.pop(self, None)


class HttpServer(uvicorn.Server):
    def __init__(self, app: ASGIApp) -> None:
        config = uvicorn.Config(
            app,
            http=Connection,
            log_config=None,
            log_level=logging.ERROR,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            backlog=_ACCEPTED_AT_ONCE,
            timeout_keep_alive=_IDLE_SECONDS,
        )
        super().__init__(config)

    def run(self, sockets: list[socket.socket] | None = None) -> None:
        # Windows' usual loop closes the listening socket for good if one connection is aborted while it is accepted.
        with contextlib.closing(asyncio.SelectorEventLoop()) as loop:
            loop.run_until_complete(self.serve(sockets))

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for listener in sockets or ():
            listener.listen(_BACKLOG)  # asyncio has one number for this and for _ACCEPTED_AT_ONCE


def listening(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise OptionError(f"Cannot listen on {host}, port {port}: {error}. Choose another --host or --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or else a reply's body waits for 40 ms
    return listener
