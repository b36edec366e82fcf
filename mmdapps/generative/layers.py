"""The PyTorch modules. Import this only after `require_torch`."""

import copy
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mmdapps.core.arrays import Array, chunks
from mmdapps.generative.columns import Columns
from mmdapps.generative.network import Network

KNEE = 2.0  # robust standard deviations; further out, the kernel sees a value's logarithm
BENT = 24  # principal directions that the perceptron reads; more make it slow to learn
DRAWN_AT_ONCE = 2**14


def perceptron(widths: Sequence[int]) -> nn.Sequential:
    layers = [(nn.Linear(a, b, dtype=torch.float32), nn.ReLU()) for a, b in pairwise(widths)]
    return nn.Sequential(*[layer for pair in layers for layer in pair][:-1])


class Default(nn.Module):
    """The module that a `Network` describes."""

    def __init__(self, network: Network, noise: int, columns: int) -> None:
        super().__init__()
        self.linear = nn.Linear(noise, columns, dtype=torch.float32)
        self.bend = perceptron([min(noise, BENT), *network.hidden, columns])

    def forward(self, u: Tensor) -> Tensor:
        z = torch.special.ndtri(u.float().clamp(2**-24, 1 - 2**-24))
        return self.linear(z) + self.bend(z[:, :BENT])

    @torch.no_grad()
    def start_as_gaussian(self, points: Tensor) -> None:
        variances, axes = torch.linalg.eigh(torch.atleast_2d(points.double().T.cov()))
        root = (axes * variances.clamp(min=0).sqrt()).flip(1)[:, : self.linear.in_features]
        self.linear.weight.zero_()[:, : root.shape[1]] = root
        self.linear.bias.copy_(points.mean(dim=0))
        for values in self.bend[-1].parameters():
            values.zero_()


class Generator(nn.Module):
    """(m, noise) uniforms to (m, d) rows in the data's units: `network`, then a change of units."""

    def __init__(self, model: Any, noise: int, columns: Columns, rescale: bool) -> None:
        super().__init__()
        count = len(columns.centre)
        self.noise, self.rescale, self.leak = noise, rescale, 0.0
        self.description = model if isinstance(model, Network) else None
        self.network = Default(model, noise, count) if self.description else copy.deepcopy(model)
        for name, values in columns._asdict().items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float64))
        if rescale and not self.description:
            self.register_buffer("offset", torch.zeros(count, dtype=torch.float64))
            self.register_buffer("spread", torch.ones(count, dtype=torch.float64))
            self.shift = nn.Parameter(torch.zeros(count, dtype=torch.float64))
            self.log_gain = nn.Parameter(torch.zeros(count, dtype=torch.float64))

    def forward(self, u: Tensor) -> Tensor:
        x = self._outputs(u)
        if self.description:
            x = KNEE * torch.sinh((x / KNEE).clamp(-80, 80))
        elif self.rescale:
            x = self.shift + self.log_gain.exp() * (x - self.offset) / self.spread
        else:
            return x
        x = self.centre + self.scale * x
        limited = torch.clamp(x, self.low, self.high)
        return limited.lerp(x, self.leak) if self.leak else limited

    def _outputs(self, u: Tensor) -> Tensor:
        return (
            self.network(u.to(next(self.network.parameters()).dtype)).reshape(len(u), -1).double()
        )

    def standardized(self, x: Tensor) -> Tensor:
        """What the default kernel and the critic see of rows in the data's units."""
        return (KNEE * torch.asinh((x - self.centre) / (KNEE * self.scale))).float()

    def uniforms(self, count: int, rng: np.random.Generator) -> Tensor:
        """Never 0 or 1, in single precision either."""
        return torch.from_numpy((rng.integers(2**23, size=(count, self.noise)) + 0.5) / 2**23)

    @torch.no_grad()
    def start(self, rows: Tensor, rng: np.random.Generator) -> None:
        """Try the network on some noise, and bring its output to where the data are."""
        if self.description:
            self.network.start_as_gaussian(self.standardized(rows))
            return
        try:
            x = self._outputs(self.uniforms(512, rng))
        except RuntimeError as error:
            raise ValueError(
                f"The module fails on noise of shape (512, {self.noise}): {error}. Pass noise=, "
                "the number of uniforms that it takes for each row."
            ) from error
        if x.shape[1] != rows.shape[1]:
            raise ValueError(
                f"The module returns {x.shape[1]} value(s) a row, and the data have "
                f"{rows.shape[1]} column(s)."
            )
        if not x.isfinite().all():
            raise ValueError("The module returns NaN or infinite values for noise in (0, 1).")
        if self.rescale:
            self.offset, self.spread = x.mean(dim=0), x.std(dim=0).where(x.std(dim=0) > 0, 1.0)

    @torch.no_grad()
    def draw(self, count: int, rng: np.random.Generator) -> Array:
        blocks = chunks(count, DRAWN_AT_ONCE)
        return torch.cat([self(self.uniforms(b.stop - b.start, rng)) for b in blocks]).numpy()
