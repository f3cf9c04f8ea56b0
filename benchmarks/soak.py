"""Four threads stream through one detector of the demo model, from sources that fail in every way we know.

    python -m benchmarks.soak [--frames 100000]

The status is non-zero if a frame is not accounted for, a result is wrong, a round hangs, or memory grows by 5 MB.
"""

import argparse
import sys

from benchmarks.markdown import print_markdown
from tests.streams.soak import MEASURED_ROUNDS, run

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--frames", type=int, default=100_000, help="at least this many after the warm-up")
    parser.add_argument("--rounds", type=int, default=MEASURED_ROUNDS, help="each thread meets each fault in a round")
    arguments = parser.parse_args()
    tallies, passed = run(arguments.frames, arguments.rounds)
    columns = ("sent", "inspected", "refused", "dropped", "wrong", "faults", "reported")
    header = ["Source", *(name.capitalize() for name in columns[:5]), "Breaks made", "Breaks reported"]
    print_markdown(header, ([name, *(f"{tally[key]:,}" for key in columns)] for name, tally in tallies.items()))
    sys.exit(0 if passed else "The soak failed.")
