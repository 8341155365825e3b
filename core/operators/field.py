"""The part of a square grid that a scanner reconstructs."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from photopeak.core.arrays import Floats, Indices, Mask, centred, in_blocks, radii

_TILE = 8


@dataclass(frozen=True, eq=False)
class Field:
    """Converts between volumes [z, y, x] and the projectors' pillars [pillar, z]."""

    mask: Mask
    """[y, x], square and centred on the axis of rotation."""

    @staticmethod
    @lru_cache(maxsize=16)
    def disc(size: int, diameter: float | None = None) -> Field:
        """The voxels within a circle, by default the largest that fits."""
        return Field(radii(size) <= min(diameter or size, size) / 2)

    @property
    def size(self) -> int:
        return len(self.mask)

    @cached_property
    def indices(self) -> Indices:
        """Each pillar's place in a flattened slice. Tile order keeps neighbours' detector bins in the cache."""
        y, x = np.nonzero(self.mask)
        return (y * self.size + x)[np.lexsort((x // _TILE, y // _TILE))]

    @cached_property
    def positions(self) -> Floats:
        """[pillar, (x, y)], in voxels from the axis."""
        y, x = np.divmod(self.indices, self.size)
        return centred(self.size)[np.stack([x, y], axis=1)]

    def pack(self, volume: Floats) -> Floats:
        return np.ascontiguousarray(volume.reshape(len(volume), -1).T[self.indices], dtype=np.float32)

    def unpack(self, pillars: Floats) -> Floats:
        volume = np.zeros((pillars.shape[1], self.size**2), np.float32)

        def place(slices: Floats, values: Floats) -> None:
            slices[:, self.indices] = values

        in_blocks(place, volume, pillars.T)
        return volume.reshape(-1, self.size, self.size)
