import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.mark.slow
def test_a_short_soak():
    script = "from tests.streams.soak import run; tallies, passed = run(1000, 2); assert passed, tallies"
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
