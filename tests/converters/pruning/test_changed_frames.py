from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from edgesdk.converters.pruning.changed_frames import CHANGES
from edgesdk.datasets import Label, Sample
from edgesdk.images.frame import as_frame


@given(
    st.sampled_from(CHANGES),
    st.sampled_from([None, (10, 20, 150, 110)]),
    st.integers(10, 120),
    st.integers(20, 80),
    st.sampled_from([(np.uint8, 200, ()), (np.uint8, 200, (3,)), (np.uint16, 3000, ())]),
)
def test_labels_follow_their_defects_and_the_rest_of_the_frame_stays(change, roi, left, top, form):
    kind, level, planes = form
    pixels = np.zeros((120, 160, *planes), kind)
    pixels[top : top + 30, left : left + 30], pixels[:2] = level, 7
    sample = Sample(Path("frame.png"), (Label(1, (left, top, left + 30, top + 30)),))
    sample.note_size((160, 120))
    before = pixels.copy()

    changed = change.of_frame(as_frame(pixels, bit_depth=12), roi).pixels[..., 0]
    (label,) = change.of_sample(sample, roi).labels
    rows, columns = np.nonzero(changed > level * change.gain / 2)
    np.testing.assert_allclose(label.xyxy, (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1), atol=1)
    assert changed.max() == round(level * change.gain)
    assert np.array_equal(pixels, before)
    if roi:
        assert (changed[:2] == 7).all()
