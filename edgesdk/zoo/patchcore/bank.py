"""Choosing a fixed number of cells to stand for all the cells of all good frames, in fixed memory."""

import torch
from torch import Tensor

# Cells that wait to compete for a place, and ordinary cells that are kept to centre the entries.
_MOST_WAITING, _SAMPLED = 2048, 65536
_LEAST_SHARED = 3


class Bank:
    """Farthest points keep rare cells. Each then moves to the mean of the cells near it, which removes its noise."""

    def __init__(self, size: int, frames: int, seed: int) -> None:
        self._size, self._quota = size, max(_SAMPLED // frames, 1)
        self._random = torch.Generator().manual_seed(seed)
        self._entries: Tensor | None = None
        self._radius = 0.0
        # The last column of each row is the number of its frame.
        self._waiting: list[Tensor] = []
        self._sample: list[Tensor] = []

    def add(self, cells: Tensor, frame: int) -> None:
        rows = torch.cat([cells, torch.full((len(cells), 1), float(frame))], 1)
        rows = rows[torch.randperm(len(rows), generator=self._random)]
        self._sample.append(rows[: self._quota].clone())
        for part in rows.split(_MOST_WAITING // 2):
            is_new = slice(None) if self._entries is None else _apart(part, self._entries).amin(1) > self._radius
            self._waiting.append(part[is_new])
            if sum(map(len, self._waiting)) > max(_MOST_WAITING, self._size * (self._entries is None)):
                self._choose()

    def finish(self) -> tuple[Tensor, Tensor]:
        """The entries; and for each, the one frame that has such cells, or -1 if others have them too."""
        entries, sample = self._choose(), torch.cat(self._sample)
        nearest = torch.cat([_apart(part, entries).argmin(1) for part in sample.split(_MOST_WAITING)])
        sums = entries[:, :-1].index_add(0, nearest, sample[:, :-1])
        members, of_others = (
            torch.bincount(each, minlength=len(entries))
            for each in (nearest, nearest[sample[:, -1] != entries[nearest, -1]])
        )
        return sums / (members[:, None] + 1), torch.where(of_others < _LEAST_SHARED, entries[:, -1].long(), -1)

    def _choose(self) -> Tensor:
        rows = torch.cat(self._waiting if self._entries is None else [self._entries, *self._waiting])
        apart, chosen = _apart(rows, rows), [0]
        to_chosen = apart[0]
        while len(chosen) < min(self._size, len(rows)):
            chosen.append(int(to_chosen.argmax()))
            to_chosen = torch.minimum(to_chosen, apart[chosen[-1]])
        self._entries, self._waiting, self._radius = rows[chosen], [], float(to_chosen.max())
        return self._entries


def _apart(rows: Tensor, others: Tensor) -> Tensor:
    return torch.cdist(rows[:, :-1], others[:, :-1])
