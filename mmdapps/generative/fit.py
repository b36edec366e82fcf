"""`generative.fit`."""

import math
from numbers import Real
from typing import Any

import numpy as np

from mmdapps import tables
from mmdapps.core.arrays import finite_rows
from mmdapps.core.checks import (
    MAX_DIMENSION_COUNT,
    check_choice,
    check_count,
    check_fraction,
    lists_keywords,
)
from mmdapps.core.kernels import as_kernel
from mmdapps.core.noise import Seed, repeatable
from mmdapps.core.parallel import worker_count
from mmdapps.generative.backend import isolated, require_torch
from mmdapps.generative.columns import describe, far_outliers
from mmdapps.generative.network import Network
from mmdapps.generative.result import GeneratorFit, Record, quantiles
from mmdapps.results.warnings import ConvergenceWarning, warn
lazy from mmdapps.generative import training
lazy from mmdapps.generative.layers import Generator

LEAST_ROWS, LEAST_HELD_OUT = 20, 5
MOST_NOISE, FEW_COLUMNS = 256, 10


@lists_keywords()
def fit(
    model: Any,
    data: Any = None,
    *,
    critic: Any = False,
    kernel: Any = "gaussian",
    noise: int | None = None,
    rescale: bool = True,
    contamination: str | int = "auto",
    missing: str = "drop",
    held_out: float = 0.1,
    batch_size: int = 256,
    learning_rate: float = 0.01,
    max_steps: int = 10_000,
    rng: Seed = None,
    device: str = "cpu",
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> GeneratorFit:
    """Train a network that turns uniform noise into rows like the data's, by minimum MMD.

    Parameters
    ----------
    model : "mlp", a `Network`, or a PyTorch module from (m, noise) uniforms to m rows, of which a
        copy is trained. `fit(data)` is `fit("mlp", data)`.
    data : one observation a row, as NumPy, pandas, Polars, xarray or a tensor.
    critic : True also trains against a network that learns the features in which the two samples
        differ most. It may be your own module, from standardised rows to features.
    kernel : a name gives a mixture of four bandwidths on standardised columns. A given bandwidth,
        or a function of two tensors, is in the data's units.
    noise : uniforms for each row. By default, what your module's first linear layer takes.
    rescale : follow your module with a learnt shift and scale of each column, so that it need not
        know the data's units. With False its output is the row itself.
    contamination : "auto" leaves out far outliers; 0 learns every row.
    missing : "drop" incomplete rows, or "raise".
    held_out : the share of rows, up to 1,024, that decide when to stop and are not trained on.
    batch_size, learning_rate, max_steps : for Adam.
    rng : a seed or Generator. Without one, a fit repeats exactly.
    n_jobs : PyTorch's threads during the fit. One is fastest for a small network.
    device, progress : as in every fit. Only "cpu" is supported.
    """
    torch = require_torch()
    model, data = _model_and_data(model, data)
    if device != "cpu":
        raise ValueError(
            f'generative.fit trains on device="cpu" only, not {device!r}. For a GPU, write your '
            "own loop around generative.mmd_loss, which follows its tensors."
        )
    check_choice("contamination", contamination, ["auto", 0])
    if not isinstance(learning_rate, Real) or not 0 < float(learning_rate) < math.inf:
        raise ValueError(f"learning_rate must be a positive number, not {learning_rate!r}.")
    if not isinstance(critic, bool):
        _check_module("critic", critic, "True, False")
    plan = training.Plan(
        check_count("batch_size", batch_size, 2),
        float(learning_rate),
        check_count("max_steps", max_steps),
        progress,
    )
    kernel, share = as_kernel(kernel), check_fraction("held_out", held_out, 0.1)
    values, labels = tables.read_sample(data, missing=missing)
    complete = finite_rows(values)
    if complete.sum() < LEAST_ROWS:
        raise ValueError(
            f"data has {complete.sum()} complete row(s) in the shape {values.shape}, and a network "
            f"needs at least {LEAST_ROWS}. Each row must be one observation."
        )
    flagged = np.zeros(len(values), dtype=bool)
    if contamination == "auto":
        flagged[complete] = far_outliers(values[complete])
    generator = repeatable(rng)
    good = generator.permutation(values[complete & ~flagged])
    if len(good) < LEAST_ROWS // 2:
        raise ValueError("Nearly every row has a far outlier in some column. Try contamination=0.")
    if (good == good[0]).all():
        raise ValueError("Every column of data is constant, so there is nothing to learn.")
    spared = int(np.clip(share * len(good), LEAST_HELD_OUT, min(training.JUDGED, len(good) - 5)))
    if isinstance(model, str):  # depth makes sharp shapes; among many columns, width learns faster
        model = Network((96, 96, 96) if values.shape[1] <= FEW_COLUMNS else (256,))
    noise = _noise(model, noise, values.shape[1])

    with isolated(generator, worker_count(n_jobs or 1)), torch.inference_mode(False):
        held, rows = torch.tensor(good).split([spared, len(good) - spared])
        module = Generator(model, noise, describe(good), bool(rescale))
        module.start(rows, generator)
        kernel, view = training.kernel_and_view(kernel, module, rows)
        rival = None
        if critic is not False:
            rival = training.Critic(critic, module.standardized(rows[:4]), plan.learning_rate)
        outcome = training.train(module, kernel, view, rival, rows, held, plan, generator)
    if outcome.failure:
        warn(f"The fit did not converge. {outcome.failure}", ConvergenceWarning)
    record = Record(
        history=outcome.history,
        step=outcome.step,
        failure=outcome.failure,
        critic=rival is not None,
        standardized=view == module.standardized,
        nobs=int(complete.sum()),
        held_out=spared,
        dropped=int((~complete).sum()),
        flagged=int(flagged.sum()),
        quantiles=quantiles(good),
    )
    return GeneratorFit(outcome.module, kernel, record, labels, (values, flagged))


def _model_and_data(model: Any, data: Any) -> tuple[Any, Any]:
    torch = require_torch()
    if data is None:
        if isinstance(model, str | Network | torch.nn.Module):
            raise TypeError("The data are missing: call fit(model, data), or fit(data).")
        model, data = "mlp", model
    if isinstance(model, str):
        check_choice("network", model, ["mlp"])
    elif not isinstance(model, Network):
        _check_module("The first argument", model, '"mlp", a generative.Network')
    return model, data.detach().cpu().double().numpy() if torch.is_tensor(data) else data


def _check_module(what: str, module: Any, others: str) -> None:
    if not isinstance(module, require_torch().nn.Module):
        raise TypeError(f"{what} must be {others} or a torch.nn.Module, not {type(module)}.")
    if not any(values.requires_grad for values in module.parameters()):
        raise ValueError(f"{what} is a module without a parameter to train.")


def _noise(model: Any, noise: int | None, columns: int) -> int:
    if noise is not None:
        return check_count("noise", noise, 1, MAX_DIMENSION_COUNT)
    if isinstance(model, Network):
        return min(columns + 2, MOST_NOISE)
    for layer in model.modules():
        if getattr(layer, "in_features", 0):
            return int(layer.in_features)
    raise ValueError("Pass noise=, the number of uniforms that the module takes for each row.")
