"""Training a pruned network to give the source's answers. It needs no labels."""

import logging
from time import monotonic

import torch

from edgesdk.converters.pruning.answers import answers
from edgesdk.converters.pruning.network import Network
from edgesdk.converters.pruning.optimiser import Optimiser
from edgesdk.converters.pruning.pictures import Pictures
from edgesdk.heads.base import Head

logger = logging.getLogger(__name__)

# For one picture in a step. More pictures give a steadier gradient, and so allow more.
_RATE = 0.0012
_WARM_UP_STEPS = 10
_PIXELS_IN_A_STEP = {"cpu": 800_000, "cuda": 6_400_000}
_MOST_FRAMES_IN_A_STEP = 32
_SECONDS_BETWEEN_LOGS = 15


def distil(student: Network, source: Network, head: Head, pictures: Pictures, seconds: float) -> None:
    """The rate falls to nothing as the time runs out."""
    optimiser, steps = Optimiser(student.layers.values()), 0
    batch = min(max(round(_PIXELS_IN_A_STEP[student.device.type] / pictures.area), 1), _MOST_FRAMES_IN_A_STEP)
    start, logged = monotonic(), 0.0
    usual_slope = torch.inf
    while (spent := monotonic() - start) < seconds:
        pixels = pictures.draw(batch)
        with torch.no_grad():
            expected = source(pixels)
            wanted = answers(head, expected, expected)
        loss = (answers(head, student(pixels, expected), expected) - wanted).square().sum() / batch
        loss.backward()
        # One odd frame must not throw the weights off.
        slope = float(torch.nn.utils.clip_grad_norm_(student.parameters(), 2 * usual_slope))
        if not slope < torch.inf:
            student.zero_grad()
            continue
        usual_slope = 0.9 * usual_slope + 0.1 * min(slope, 2 * usual_slope) if 0 < usual_slope < torch.inf else slope
        steps += 1
        optimiser.step(_RATE * batch**0.5 * min(steps / _WARM_UP_STEPS, 1) * (1 - spent / seconds))
        if spent - logged > _SECONDS_BETWEEN_LOGS:
            logged = spent
            logger.info("Distilling: %d of %d s, %d pictures.", spent, seconds, steps * batch)
