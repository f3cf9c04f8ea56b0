"""Choosing a fixed number of cells to stand for all the cells of all good frames, in fixed memory."""

import torch
from torch import Tensor

# Cells that wait to compete for a place, and ordinary cells that are kept to centre the entries.
_MOST_WAITING, _SAMPLED = 2048, 65536
_AT_A_TIME = 1024
_LEAST_SHARED = 3


class _Rows:
    """With all its room from the start. Many small tensors that last would keep freed memory from being used again."""

    def __init__(self, room: int, width: int) -> None:
        self._room, self.count = torch.empty(room, width), 0

    def add(self, rows: Tensor) -> None:
        self._room[self.count : self.count + len(rows)] = rows
        self.count += len(rows)

    @property
    def all(self) -> Tensor:
        return self._room[: self.count]


class Bank:
    """Farthest points keep rare cells. Each then moves to the mean of the cells near it, which removes its noise."""

    def __init__(self, size: int, features: int, frames: int, seed: int) -> None:
        self._size, self._quota = size, max(_SAMPLED // frames, 1)
        self._random = torch.Generator().manual_seed(seed)
        # The last column of each row is the number of its frame.
        self._sample = _Rows(self._quota * frames, features + 1)
        self._pool = _Rows(size + _MOST_WAITING + _AT_A_TIME, features + 1)
        """The entries so far, and then the cells that lie beyond their radius."""
        self._radius = 0.0

    def add(self, cells: Tensor, frame: int) -> None:
        rows = torch.cat([cells, torch.full((len(cells), 1), float(frame))], 1)
        rows = rows[torch.randperm(len(rows), generator=self._random)]
        self._sample.add(rows[: self._quota])
        for part in rows.split(_AT_A_TIME):
            entries = self._pool.all[: self._size]
            self._pool.add(part[_apart(part, entries).amin(1) > self._radius] if self._radius else part)
            if self._pool.count > self._size + _MOST_WAITING:
                self._choose()

    def finish(self) -> tuple[Tensor, Tensor]:
        """The entries; and for each, the one frame that has such cells, or -1 if others have them too."""
        self._choose()
        entries = self._pool.all
        sums, members, of_others = entries[:, :-1].clone(), torch.ones(len(entries)), torch.zeros(len(entries))
        for part in self._sample.all.split(_AT_A_TIME):
            nearest = _apart(part, entries).argmin(1)
            sums.index_add_(0, nearest, part[:, :-1])
            members.index_add_(0, nearest, torch.ones(len(part)))
            of_others.index_add_(0, nearest, (part[:, -1] != entries[nearest, -1]).float())
        return sums / members[:, None], torch.where(of_others < _LEAST_SHARED, entries[:, -1].long(), -1)

    def _choose(self) -> None:
        rows = self._pool.all
        apart, chosen = _apart(rows, rows), [0]
        to_chosen = apart[0]
        while len(chosen) < min(self._size, len(rows)):
            chosen.append(int(to_chosen.argmax()))
            to_chosen = torch.minimum(to_chosen, apart[chosen[-1]])
        self._pool.count, self._radius = 0, float(to_chosen.max())
        self._pool.add(rows[chosen])


def _apart(rows: Tensor, others: Tensor) -> Tensor:
    return torch.cdist(rows[:, :-1], others[:, :-1])
