"""The density networks. They take features [scan, z, channel, y, x]."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from photopeak.models.density.features import DRAFT_CHANNELS, FINAL_CHANNELS
from photopeak.models.unet import UNet

DENSEST = 1.5
SCALARS = ("corrected_logit", "scatter_fraction", "tof_sharpness", "log_updates")
"""What they say of the scan itself. See `task` for their scales."""
_WIDTHS = (48, 96, 160, 224)


class Network(nn.Module, ABC):
    """Gives the logit of each voxel's density over DENSEST, couch included, and each slice's SCALARS."""

    @abstractmethod
    def in_runs(self, runs: Iterable[Tensor], scans: int = 1) -> tuple[Tensor, Tensor]:
        """From runs of features [slice, channel, y, x]. See `UNet.in_runs`."""

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        logits, scalars = self.in_runs([features.flatten(0, 1)], len(features))
        return logits.unflatten(0, features.shape[:2]), scalars.unflatten(0, features.shape[:2])


class DraftNet(Network):
    def __init__(self) -> None:
        super().__init__()
        self.unet = UNet(DRAFT_CHANNELS, 1, (24, 48, 72, 96), scalars=len(SCALARS))

    def in_runs(self, runs: Iterable[Tensor], scans: int = 1) -> tuple[Tensor, Tensor]:
        logits, scalars = self.unet.in_runs(runs, scans)
        return logits[:, 0] - 2, scalars


class DensityNet(Network):
    """It also sees what came of a draft. It holds the draft's network, so that one file holds both."""

    revises_itself: Tensor
    """Whether it has learned to take its own result for a draft, as any step of training teaches it."""

    def __init__(self, widths: Sequence[int] = _WIDTHS) -> None:
        super().__init__()
        self.draft = DraftNet().requires_grad_(False)
        self.unet = UNet(FINAL_CHANNELS, 1, widths, scalars=len(SCALARS), solid=True)
        self.register_buffer("revises_itself", torch.tensor(False))

    def in_runs(self, runs: Iterable[Tensor], scans: int = 1) -> tuple[Tensor, Tensor]:
        drafts = []

        def noted(run: Tensor) -> Tensor:
            drafts.append(torch.logit(run[:, 0] / DENSEST, eps=2e-3))
            return run

        logits, scalars = self.unet.in_runs(map(noted, runs), scans)
        return logits[:, 0] + 0.7 * torch.cat(drafts), scalars

    def as_wide_as(self, stored: dict[str, Tensor]) -> DensityNet:
        """One with only the channels that `stored` fills, which is quicker. Training goes on with more."""
        widths = tuple(len(stored.get(f"unet.down.{level}.0.0.weight", ())) for level in range(len(_WIDTHS)))
        return DensityNet(widths) if all(widths) and widths != _WIDTHS else self

    def migrated(self, stored: dict[str, Tensor]) -> dict[str, Tensor]:
        """Weights of earlier releases, in a form that gives what they gave.

        Those before 0.12 have fewer channels. Those before 0.3 neither join slices nor revise their own result.
        """
        fresh = self.state_dict()
        if "revises_itself" not in stored:
            joins = {name: torch.zeros_like(one) for name, one in fresh.items() if ".across." in name}
            stored = stored | joins | {"revises_itself": torch.tensor(False)}
        return {name: _within(fresh[name], one) if name in fresh else one for name, one in stored.items()}


def _within(fresh: Tensor, stored: Tensor) -> Tensor:
    """A layer's `stored` channels, then more that start `fresh`. The stored take nothing from those until trained."""
    if not 0 < stored.ndim == fresh.ndim or any(map(operator.gt, stored.shape, fresh.shape, strict=True)):
        return stored
    wider = fresh.clone()
    wider[: len(stored)] = 0
    wider[tuple(map(slice, stored.shape))] = stored
    return wider
