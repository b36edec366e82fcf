"""`copulas.fit`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

from mmdapps.copulas.checks import check_not_trending, check_twins, check_uniform
from mmdapps.copulas.efficiency import check_density, solve_efficiently
from mmdapps.copulas.families import WITH_DENSITY, Family, as_family
from mmdapps.copulas.matrix import MatrixProblem
from mmdapps.copulas.problem import CopulaProblem, PairProblem
from mmdapps.copulas.ranks import LEAST_ROWS
from mmdapps.copulas.result import CopulaFit
from mmdapps.copulas.sampled import check_sampler
from mmdapps.copulas.scores import Scores
from mmdapps.copulas.vine_fit import VineProblem
from mmdapps.copulas.volatility import read_margins
from mmdapps.core.checks import check_choice, lists_keywords
from mmdapps.core.devices import takes_device
from mmdapps.core.parallel import single_threaded_blas
from mmdapps.core.parameters import Space
from mmdapps.fitting.options import OPTION_NAMES, Options, read_rows, read_settings
from mmdapps.fitting.simulator import Simulator
lazy from mmdapps.copulas.filtering import Filtering
lazy from mmdapps.times.ordering import check_index_holes

MOST_ASSETS, MOST_VINE_ASSETS = 2000, 200


@lists_keywords(*OPTION_NAMES)
@takes_device
def fit(
    family: str | Simulator,
    data: Any,
    *,
    rotation: int | None = None,
    families: Sequence[str] | None = None,
    margins: Any = "ranks",
    scores: str = "normal",
    efficiency: float | None = None,
    exclude_outliers: bool = False,
    **options: Unpack[Options],
) -> CopulaFit:
    """Fit a copula to a table of returns by minimum MMD, with standard errors.

    Parameters
    ----------
    family : "gaussian" or "student" for any number of assets; "clayton", "gumbel", "frank",
        "joe", "bb1", "bb6", "bb7", "bb8", "tawn", "marshall-olkin" or a `mmdapps.Simulator` of
        two uniforms for a pair; "auto" to select one; or "vine". With more than two assets,
        "auto" is a vine.
    data : one row a period and one column an asset, as NumPy, pandas, Polars or xarray.
    rotation : 0, 90, 180 or 270. By default 0, or the better of 90 and 270 if the dependence is
        negative.
    families : the candidates for "auto" and "vine". By default, every family with a density.
    margins : "ranks"; "garch", "gjr" or such a model from `timeseries`, to filter each asset first,
        so that samples and risk figures start from today's volatility; or "uniform" if the data
        are uniforms from your own margins.
    scores : what the kernel sees, "normal" scores or "uniform" ones. A bandwidth is in their units.
    efficiency : a fraction such as 0.9. The bandwidth is then the most resistant that keeps this
        share of the likelihood's precision for Kendall's τ on clean data.
    exclude_outliers : leave flagged rows out of the margins, today's volatility and the risk too.
    **options : kernel, contamination, optimizer, start, fixed, bounds, missing, sample_weight,
        cov_type, rng, n_jobs and progress, as in `mmdapps.fit`.
    """
    garch = read_margins(margins)
    check_choice("scores", scores, ["normal", "uniform"])
    method = family.lower() if isinstance(family, str) else None
    selects = method in ("auto", "vine")
    if families is not None and not selects:
        raise ValueError(
            'families lists the candidates for "auto" or "vine"; this fit names its own.'
        )
    candidates = _candidates(families) if selects else [as_family(family, ["auto", "vine"])]
    if rotation is not None:
        check_choice("rotation", rotation, [0, 90, 180, 270])
        if selects or (rotation and not candidates[0].rotates):
            raise ValueError(f"{family!r} takes no rotation: it finds the direction itself.")

    scale, settings = Scores(scores == "normal"), read_settings(options, efficiency)
    if settings.efficiency:
        check_density(candidates[0])
    scale.check(settings.kernel)
    rows, labels = read_rows(data, options, LEAST_ROWS)
    assets = len(labels.columns)
    vine = method == "vine" or (selects and assets > 2)
    _check_width(rows.values.shape, candidates[0], vine)
    shared = rows, settings, tuple(map(str, labels.columns)), scale, margins != "uniform"

    problem: CopulaProblem
    if vine:
        if settings.constraints:
            raise ValueError(
                "A vine takes no start, fixed or bounds: it chooses its own parameters."
            )
        problem = VineProblem(*shared, candidates)
    elif assets == 2:
        settings.constraints.check_names([p for each in candidates for p in each.parameters])
        problem = PairProblem(
            *shared, candidates, selects, None if rotation is None else int(rotation)
        )
        if user := candidates[0].simulator:
            space = Space(user.parameters, settings.constraints)
            check_sampler(user, space.values(space.starting_point(user.typical_values())))
    else:
        problem = MatrixProblem(*shared, candidates[0])
        if settings.constraints:
            settings.constraints.check_names(problem.parameters())

    if margins == "uniform":
        check_uniform(problem, labels)
    else:
        check_not_trending(problem, labels)
    check_twins(problem, labels)
    if garch:
        if labels.index is not None:
            check_index_holes(labels.index, rows.values)
        filtering = Filtering(garch, rows, settings, labels)
        problem = problem.with_values(filtering.residuals())
    with single_threaded_blas():
        target = settings.efficiency
        estimate = solve_efficiently(problem, target) if target else problem.solve()
    # A copy of the problem has none of the sorted columns that solving it has cached.
    problem = replace(problem, settings=replace(settings, kernel=estimate.kernel))
    volatility = None
    if garch:
        volatility, estimate = filtering.volatility(estimate.flagged), filtering.noted(estimate)
    return CopulaFit(
        estimate, labels, problem, (), bool(exclude_outliers), None, volatility
    )._warned()


def _candidates(families: Sequence[str] | None) -> Sequence[Family]:
    if families is None:
        return WITH_DENSITY
    chosen = list(
        dict.fromkeys(map(as_family, [families] if isinstance(families, str) else families))
    )
    if not chosen or not all(family.has_density for family in chosen):
        raise ValueError(
            f"families must name one or more of {', '.join(f.name for f in WITH_DENSITY)}: "
            f"selection needs a density. It was {families!r}."
        )
    return chosen


def _check_width(shape: tuple[int, ...], family: Family, vine: bool) -> None:
    most = MOST_VINE_ASSETS if vine else MOST_ASSETS
    if not 2 <= shape[1] <= most:
        raise ValueError(
            f"data has shape {shape}, and this copula needs from 2 to {most} columns, one an asset."
        )
    if (
        shape[1] > 2
        and not vine
        and (family.simulator or family.name not in ("gaussian", "student"))
    ):
        raise ValueError(
            f"The {family.name} copula is for two assets, and data has shape {shape}. Select two "
            'columns, or use "gaussian", "student" or "vine".'
        )
