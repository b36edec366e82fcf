"""Adam on the MMD of batches, watched on held-out rows. Import only after `require_torch`."""

import copy
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mmdapps.core import kernels
from mmdapps.core.arrays import Array
from mmdapps.core.parallel import run_tasks
from mmdapps.generative.layers import Generator, perceptron
from mmdapps.generative.loss import attraction, bandwidth_mixture, self_mean

ROUND = 50  # steps between looks at the held-out rows
PATIENCE = 3  # rounds without progress before the step size is cut to a third
CUTS = 3
AVERAGING = 0.01  # the newest weights' share in the average
JUDGED = 1024  # rows on each side when the distance is measured
MISFIT = 20  # times the D² that chance leaves
LEAK = 0.05  # through a limit while steps are large, lest a whole column get stuck on it
FEATURES = 8
CRITIC_WEIGHT = 0.01  # its D² is far larger than the fixed kernel's; with more, the players circle


class Plan(NamedTuple):
    batch_size: int
    learning_rate: float
    max_steps: int
    progress: bool | None


class Outcome(NamedTuple):
    module: Generator
    history: Array  # a row for each round: step, step size, training and held-out D²
    step: int  # whose weights were kept
    failure: str | None


class Critic:
    """Learns the features in which generated rows differ most from real ones."""

    kernel = kernels.Sum(*(kernels.Gaussian(w * math.sqrt(FEATURES)) for w in (0.5, 1.0, 2.0)))

    def __init__(self, module: Any, rows: Tensor, rate: float) -> None:
        own, columns = module is not True, rows.shape[1]
        self.module = copy.deepcopy(module) if own else perceptron([columns, 64, 64, FEATURES])
        try:
            self.squared_mmd(rows[:2], rows[2:4])
        except RuntimeError as error:
            raise ValueError(f"The critic fails on rows of {columns} column(s): {error}") from error
        self.optimizer = torch.optim.Adam(
            self.module.parameters(), rate / 10, betas=(0.5, 0.99), maximize=True
        )

    def squared_mmd(self, x: Tensor, y: Tensor) -> Tensor:
        rows = torch.cat([x, y]).to(next(self.module.parameters()).dtype)
        features = self.module(rows).reshape(len(rows), -1)
        # At a fixed spread the critic gains nothing by blowing its features up.
        features = features / (features.var(dim=0).sum() / FEATURES + 1e-12).sqrt()
        x, y = features[: len(x)], features[len(x) :]
        return attraction(self.kernel, x, y) + self_mean(self.kernel, y)


class Judge:
    """The unbiased D² between generated rows and a fixed sample."""

    def __init__(self, kernel: kernels.Kernel, rows: Tensor) -> None:
        self.kernel, self.rows = kernel, rows[:JUDGED]
        self.own = float(self_mean(kernel, self.rows))
        # What chance alone puts between this many rows and their law.
        self.chance = float(self_mean(kernel, self.rows, False)) - self.own

    def __call__(self, x: Tensor) -> float:
        return float(attraction(self.kernel, x, self.rows)) + self.own


class StoppingRule:
    """Counts the cuts of the step size: one whenever D² has made no progress for some rounds."""

    def __init__(self, training_chance: float, held_out_chance: float) -> None:
        self.chance = held_out_chance
        self.least_gains = np.array([training_chance / 4, held_out_chance / 20])
        self.marks, self.best = np.full(2, math.inf), math.inf
        self.idle = self.cuts = 0

    def accepts(self, training: float, held_out: float) -> bool:
        """Later weights have the finer detail, so only a rise beyond chance counts against them."""
        self.best = min(self.best, held_out)
        sound = held_out <= self.best + self.chance
        squares = np.array([training, held_out])
        gained = sound & (squares < self.marks - self.least_gains)
        self.marks[gained] = squares[gained]
        self.idle = 0 if gained.any() else self.idle + 1
        if self.idle == PATIENCE:
            self.idle, self.cuts = 0, self.cuts + 1
        return sound


def kernel_and_view(
    kernel: kernels.Kernel, module: Generator, rows: Tensor
) -> tuple[kernels.Kernel, Callable[[Tensor], Tensor]]:
    """A kernel with a bandwidth sees the data's units; one without, standardised columns."""
    if all(part.needs_bandwidth for part in kernel.parts):
        return bandwidth_mixture(module.standardized(rows), kernel), module.standardized
    return bandwidth_mixture(rows, kernel) if kernel.needs_bandwidth else kernel, lambda x: x


@torch.no_grad()
def _blend(average: Generator, module: Generator, share: float) -> None:
    for mean, new in zip(average.parameters(), module.parameters(), strict=True):
        mean.lerp_(new, share)
    for old, new in zip(average.network.buffers(), module.network.buffers(), strict=True):
        old.copy_(new)


@torch.enable_grad()
def train(
    module: Generator,
    kernel: kernels.Kernel,
    view: Callable[[Tensor], Tensor],
    critic: Critic | None,
    rows: Tensor,
    held_out: Tensor,
    plan: Plan,
    rng: np.random.Generator,
) -> Outcome:
    """The running average of the weights is what is judged and returned."""
    optimizer = torch.optim.Adam(
        module.parameters(), plan.learning_rate, (0.9, 0.99), eps=1e-12, fused=True
    )
    average, frozen = copy.deepcopy(module).eval(), module.uniforms(JUDGED, rng)
    judges = [Judge(kernel, view(sample)) for sample in (rows, held_out)]

    def advance(steps: range) -> int:
        for step in steps:
            x = module(module.uniforms(plan.batch_size, rng))
            y = rows[rng.choice(len(rows), min(plan.batch_size, len(rows)), replace=False)]
            loss = attraction(kernel, view(x), view(y))
            if critic:  # one backward pass serves both players: the critic climbs
                loss = loss + CRITIC_WEIGHT * critic.squared_mmd(
                    module.standardized(x), module.standardized(y)
                )
                critic.optimizer.zero_grad()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if critic:
                critic.optimizer.step()
            _blend(average, module, max(AVERAGING, 6 / (step + 6)))
        return steps.stop

    rounds = [range(s, min(s + ROUND, plan.max_steps)) for s in range(0, plan.max_steps, ROUND)]
    history: list[tuple[float, ...]] = []
    kept, rule = (0, average), StoppingRule(judges[0].chance, judges[1].chance)
    failure: str | None = (
        f"The MMD had not settled after {plan.max_steps:,} steps; raise max_steps."
    )
    module.train()
    for step in run_tasks(advance, [range(0), *rounds], "Training", 1, plan.progress):
        with torch.no_grad():
            x = view(average(frozen))
            fitted, held = (judge(x) for judge in judges)
        if not math.isfinite(held):
            failure = f"The loss was NaN by step {step:,}; lower learning_rate."
            if not history:
                raise ValueError("The kernel gives NaN or infinite values on the data.")
            break
        history.append((step, optimizer.param_groups[0]["lr"], fitted, held))
        if rule.accepts(fitted, held):
            kept = step, copy.deepcopy(average)
        if rule.cuts > CUTS:
            failure = None
            if min(row[2] for row in history) > MISFIT * judges[0].chance:
                failure = (
                    "Generated rows still differ clearly from the data. Try a larger network, more "
                    "noise or another learning_rate."
                )
            break
        optimizer.param_groups[0]["lr"] = plan.learning_rate / 3**rule.cuts
        module.leak = 0.0 if rule.cuts else LEAK
    return Outcome(kept[1], np.array(history), kept[0], failure)
