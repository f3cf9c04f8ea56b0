"""Callers that are silent, leave early or are refused early. None of them may cost another caller its answer."""

import contextlib
import signal
import socket
import struct
import subprocess
import sys

import pytest

pytest.importorskip("fastapi")

from tests.server.served import call, raw_path, served
from tests.support import COLOURS, patch_frame

FRAME = patch_frame()
RAW, BODY = raw_path(FRAME), FRAME.tobytes()


@pytest.fixture(scope="module")
def server():
    with served(COLOURS, "--max-mb", 1) as running:
        yield running


def connect(server):
    return socket.create_connection(("127.0.0.1", server.port), 30)


def head(length, *lines):
    return "\r\n".join(
        [f"POST {RAW} HTTP/1.1", "Host: localhost", f"Content-Length: {length}", *lines, "\r\n"]
    ).encode()


@pytest.mark.parametrize("sent", [b"", b"POST /predict HT"], ids=["nothing", "half a line"])
def test_connections_that_send_no_request_lock_nobody_out(server, sent):
    with contextlib.ExitStack() as opened:
        station = opened.enter_context(contextlib.closing(server.connect()))
        assert call(station, RAW, BODY)[0] == 200
        for _ in range(600):
            opened.enter_context(connect(server)).sendall(sent)
        assert [server.call(RAW, BODY)[0], server.call("/health")[0], call(station, RAW, BODY)[0]] == [200] * 3


def test_a_caller_that_closes_its_sending_side_gets_its_reply(server):
    for _ in range(20):
        with connect(server) as raw, raw.makefile("rb") as replies:
            raw.sendall(head(len(BODY)) + BODY)
            raw.shutdown(socket.SHUT_WR)
            reply = replies.read()
        assert (reply[:12], b'"red"' in reply) == (b"HTTP/1.1 200", True)


@pytest.mark.parametrize(("header", "status"), [("Accept: */*", b"413"), ("Origin: null", b"403")])
def test_a_large_upload_that_is_refused_early_sees_the_refusal(server, header, status):
    with connect(server) as raw, raw.makefile("rb") as replies:
        raw.sendall(head(30_000_000, "Connection: close", header) + bytes(30_000_000))
        assert replies.read().split()[1] == status


def test_a_refusal_does_not_wait_for_the_body(server):
    with contextlib.closing(server.connect()) as connection:
        connection.timeout = 4
        assert call(connection, RAW, b"", Content_Length="30000000")[1]["reason"] == "too_large"


def test_connections_that_are_aborted_do_not_stop_the_server(server):
    at_once = struct.pack("HH" if sys.platform == "win32" else "ii", 1, 0)
    for _ in range(300):
        with connect(server) as raw:
            raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, at_once)
    assert server.call(RAW, BODY)[0] == 200


# In the server's own process, since Wine cannot send these. One accept fails as it does for an aborted caller.
STOPPED = """
import asyncio, signal, socket, sys, threading, urllib.request
from edgesdk.cli import main

def fail_once(owner, name):
    accept = getattr(owner, name)
    def failing(*_):
        setattr(owner, name, accept)
        raise OSError(22, "The specified network name is no longer available")
    setattr(owner, name, failing)

def call_and_stop(address):
    def status():
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address + "health", timeout=20).status
    try:
        status()
        if sys.platform == "win32":
            fail_once(socket.socket, "accept"), fail_once(asyncio.IocpProactor, "accept")
        print(status(), status(), status())
    finally:
        signal.raise_signal(int(sys.argv[2]))

import click
click.echo = lambda line: threading.Thread(target=call_and_stop, args=(line.split()[-1],)).start()
main(["--quiet", "serve", sys.argv[1], "--port", "0"], standalone_mode=False)
print("cleaned up")
"""


@pytest.mark.slow
def test_it_outlasts_a_failed_accept_and_cleans_up_on_ctrl_break():
    number = getattr(signal, "SIGBREAK", signal.SIGINT)
    command = [sys.executable, "-u", "-c", STOPPED, COLOURS, str(int(number))]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout) == (0, "200 200 200\ncleaned up\n"), done.stderr
