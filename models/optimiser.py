"""The optimiser: orthogonalised momentum (Muon) for hidden convolutions, and Adam for the rest."""

import torch
from torch import Tensor, nn

_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


def _orthogonalise(matrix: Tensor) -> Tensor:
    """The nearest matrix whose singular values are all about 1."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalise(matrix.T).T
    a, b, c = _NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix.float()


class Optimiser:
    """Its whole state is the flat dictionary of tensors `state`, which a checkpoint can hold as it is."""

    def __init__(self, network: nn.Module, *, only_adam: bool = False) -> None:
        self.parameters = {name: value for name, value in network.named_parameters() if value.requires_grad}
        self.only_adam = only_adam
        self.state = {
            f"{moment}.{name}": torch.zeros_like(value)
            for name, value in self.parameters.items()
            for moment in ("mean", "square")
        }

    @torch.no_grad()
    def step(self, rate: float, number: int) -> None:
        """Take step `number`, counted from 1, and clear the gradients."""
        nn.utils.clip_grad_norm_(self.parameters.values(), 1.0)
        for name, value in self.parameters.items():
            if (gradient := value.grad) is None:
                continue
            gradient.nan_to_num_(0, 0, 0)  # One batch that overflows must not spoil the weights.
            mean = self.state[f"mean.{name}"].lerp_(gradient, 0.07)
            if value.ndim == 4 and "head" not in name and not self.only_adam:
                matrix = gradient.lerp(mean, 0.93).flatten(1)
                update = _orthogonalise(matrix).reshape(value.shape) * 0.2 * max(matrix.shape) ** 0.5 + 0.05 * value
            else:
                square = self.state[f"square.{name}"].lerp_(gradient.square(), 0.01)
                update = mean / (1 - 0.93**number) / ((square / (1 - 0.99**number)).sqrt() + 1e-8)
            value.sub_(update, alpha=rate)
            value.grad = None
