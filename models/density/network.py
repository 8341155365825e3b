"""The density networks. They take features [scan, z, channel, y, x]."""

import torch
from torch import Tensor, nn

from photopeak.models.density.features import DRAFT_CHANNELS, FINAL_CHANNELS
from photopeak.models.unet import UNet

DENSEST = 1.5
SCALARS = ("corrected_logit", "scatter_fraction", "tof_sharpness", "log_updates")
"""What they say of the scan itself. See `task` for their scales."""


def _run(unet: UNet, features: Tensor) -> tuple[Tensor, Tensor]:
    logits, scalars = unet(features.flatten(0, 1), stacks=len(features))
    return logits[:, 0].unflatten(0, features.shape[:2]), scalars.unflatten(0, features.shape[:2])


class DraftNet(nn.Module):
    """Gives the logit of each voxel's density over DENSEST, couch included, and each slice's SCALARS."""

    def __init__(self) -> None:
        super().__init__()
        self.unet = UNet(DRAFT_CHANNELS, 1, (24, 48, 72, 96), scalars=len(SCALARS))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        logits, scalars = _run(self.unet, features)
        return logits - 2, scalars


class DensityNet(nn.Module):
    """Gives the same, having seen what came of a draft. It holds the draft's network, so that one file holds both."""

    revises_itself: Tensor
    """Whether it has learned to take its own result for a draft, as any step of training teaches it."""

    def __init__(self) -> None:
        super().__init__()
        self.draft = DraftNet().requires_grad_(False)
        self.unet = UNet(FINAL_CHANNELS, 1, (32, 64, 112, 160), scalars=len(SCALARS), solid=True)
        self.register_buffer("revises_itself", torch.tensor(False))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        logits, scalars = _run(self.unet, features)
        return logits + 0.7 * torch.logit(features[:, :, 0] / DENSEST, eps=2e-3), scalars

    def migrated(self, stored: dict[str, Tensor]) -> dict[str, Tensor]:
        """Weights of releases before 0.3 neither join slices nor revise their own result, and go on as they were."""
        if "revises_itself" in stored:
            return stored
        joins = {name: torch.zeros_like(one) for name, one in self.state_dict().items() if ".across." in name}
        return stored | joins | {"revises_itself": torch.tensor(False)}
