"""An HTTP camera on loopback that follows a script, for the soak and the tests."""

import contextlib
import itertools
import threading
from collections.abc import Iterable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_FRAME_SECONDS = 0.01
_STALL_SECONDS = 60


@contextlib.contextmanager
def mjpeg_server(connections: Iterable[Iterable[bytes]], *, stall: bool = False) -> Iterator[int]:
    """Serves each run of JPEGs to one connection, then hangs up or, with `stall`, goes silent. Yields its port."""
    remaining, ended = iter(connections), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            if (pictures := next(remaining, None)) is None:
                self.send_error(404)
                return
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=next")
            self.end_headers()
            with contextlib.suppress(OSError):
                for picture in itertools.takewhile(lambda _: not ended.wait(_FRAME_SECONDS), pictures):
                    header = f"--next\r\nContent-Type: image/jpeg\r\nContent-Length: {len(picture)}\r\n\r\n"
                    self.wfile.write(header.encode() + picture + b"\r\n")
                if stall:
                    ended.wait(_STALL_SECONDS)

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(_FRAME_SECONDS,)).start()
        try:
            yield server.server_port
        finally:
            ended.set()
            server.shutdown()
