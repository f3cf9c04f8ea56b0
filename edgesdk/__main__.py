"""Starts the `edgesdk` command."""

import signal
import sys


def run() -> None:
    """Ctrl-C ends it quietly, even during an import, which may turn the interrupt into another error."""
    interrupted = False

    def interrupt(*_: object) -> None:
        nonlocal interrupted
        interrupted = True
        raise KeyboardInterrupt

    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, interrupt)
    try:
        from edgesdk.cli import main

        main(prog_name="edgesdk")
    except BaseException:
        if not interrupted:
            raise
        sys.exit(1)
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # only Python's own shutdown is left


if __name__ == "__main__":
    run()
