"""Options, data, the likelihood peer and timing, shared by the benchmarks."""

import argparse
import os
import sys
import time
lazy import compileall

import numpy as np
lazy import pyvinecopulib as pv

lazy import mmdapps

FIVE = ("gaussian", "clayton", "gumbel", "frank", "student")

# Read at import, since sizes are module constants; exported, so that subprocesses inherit it.
if "--smoke" in sys.argv[1:]:
    os.environ["MMDAPPS_BENCHMARK_SMOKE"] = "1"
IS_SMOKE = os.environ.get("MMDAPPS_BENCHMARK_SMOKE") == "1"


def select_size(full, smoke):
    """Return `smoke` under --smoke and `full` otherwise: a size, a count or a list of cases."""
    return smoke if IS_SMOKE else full


def create_parser(description, repeats=None, seed=0):
    """Return a parser with --smoke, --seed and, if `repeats` is given, --repeats."""
    # An abbreviation of --smoke would be accepted here without setting IS_SMOKE.
    parser = argparse.ArgumentParser(description=description, allow_abbrev=False)
    parser.add_argument(
        "--smoke", action="store_true", help="run once at a tiny size, without checking targets"
    )
    parser.add_argument("--seed", type=int, default=seed)
    if repeats:
        parser.add_argument("--repeats", type=int, default=select_size(repeats, 1))
    return parser


def arguments(description, repeats=None):
    return create_parser(description, repeats).parse_args()


def make_cache_environment(directory):
    """Return an environment with Numba's cache in `directory`; --smoke keeps the warm cache."""
    return os.environ | select_size({"NUMBA_CACHE_DIR": str(directory)}, {})


def compile_package():
    """Write mmdapps' bytecode, as pip has for the peers, so that import times are comparable."""
    if not IS_SMOKE:
        compileall.compile_dir(mmdapps.__path__[0], quiet=1)


def true_copula(family, tau):
    """The peer's copula with this Kendall's tau; the Student has 4 degrees of freedom."""
    kind = getattr(pv.BicopFamily, family)
    if family == "student":
        return pv.Bicop(family=kind, parameters=np.array([[np.sin(np.pi * tau / 2)], [4.0]]))
    return pv.Bicop(family=kind, parameters=pv.Bicop(family=kind).tau_to_parameters(tau))


def draw(copula, n, rng, outliers=0.0):
    """A sample with a share of its rows moved to the corner [0, 0.001] x [0.999, 1]."""
    u = rng.random((n, 2))
    u[:, 1] = copula.hinv1(u)
    bad = round(outliers * n)
    u[:bad] = 0.001 * rng.random((bad, 2)) + [0, 0.999]
    return u


def likelihood_fit(family, data):
    """pyvinecopulib's maximum likelihood fit, with its ranking."""
    copula = pv.Bicop(family=getattr(pv.BicopFamily, family))
    copula.fit(pv.to_pseudo_obs(data))
    return copula


def seconds(function, *args, **keywords):
    began = time.perf_counter()
    function(*args, **keywords)
    return time.perf_counter() - began


def verdict(met):
    if IS_SMOKE:
        return "not judged"
    return "met" if met else "MISSED"
