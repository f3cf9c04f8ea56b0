"""`predict --strip` notices a lost file from the names of the others."""

import numpy as np
import pytest

from edgesdk.images import write_image
from tests.support import COLOURS, run_cli


@pytest.mark.parametrize("name", ["{:04d}_cam1.png", "chunk_{:04d}_640x320.png"])
def test_the_command_fails_for_a_lost_file_wherever_the_counter_is(tmp_path, name):
    for number in (1, 2, 3, 5):
        write_image(tmp_path / name.format(number), np.tile(np.arange(100, 228, dtype=np.uint8), (50, 1)))
    assert "1 chunks, of 50 rows" in run_cli("predict", COLOURS, tmp_path, "--strip", status=1).stderr
