"""The pictures that a network learns from: the user's frames as it sees them, zoomed, moved, flipped and dimmed."""

import math

import torch
from torch import Tensor
from torch.nn import functional

_MOST_ZOOM = 1.5
_MOST_SHIFT = 0.15
_GAINS = (0.6, 1.2)


class Pictures:
    def __init__(self, pixels: Tensor, pad_value: int, device: torch.device, random: torch.Generator) -> None:
        """`pixels` are inputs of the network, in 8 bits."""
        self._pixels, self._pad_value, self._device, self._random = pixels, pad_value, device, random
        self._order: list[int] = []

    @property
    def area(self) -> int:
        return math.prod(self._pixels.shape[2:])

    def draw(self, count: int) -> Tensor:
        while len(self._order) < count:
            self._order += torch.randperm(len(self._pixels), generator=self._random).tolist()
        chosen, self._order = self._order[:count], self._order[count:]
        return torch.stack([self._changed(self._pixels[index].to(self._device).float()) for index in chosen])

    def _changed(self, picture: Tensor) -> Tensor:
        """Each change is made to half of them, so that many stay close to what the camera gives."""
        mirror, turn, zooms, dims, zoom, gain, down, across = torch.rand(8, generator=self._random).tolist()
        size = picture.shape[1:]
        if dims < 0.5:
            scaled = (picture * (_GAINS[0] + gain * (_GAINS[1] - _GAINS[0]))).clamp(max=255)
            is_padding = (picture == self._pad_value).all(0)
            is_padding = is_padding.all(0, keepdim=True) | is_padding.all(1, keepdim=True)
            picture = torch.where(is_padding, picture, scaled)
        picture = picture.flip([axis for axis, chance in ((2, mirror), (1, turn)) if chance < 0.5])
        if zooms < 0.5:
            factor = _MOST_ZOOM ** (2 * zoom - 1)
            picture = functional.interpolate(picture[None], scale_factor=factor, mode="bilinear")[0]
        padding = []
        for axis, place in ((1, across), (0, down)):
            spare = size[axis] - picture.shape[axis + 1]
            before = round(spare * place if spare else (2 * place - 1) ** 3 * _MOST_SHIFT * size[axis])
            padding += [before, spare - before]
        return functional.pad(picture, padding, value=self._pad_value).round()
