"""How often "auto" finds the true family, beside pyvinecopulib's BIC over the same candidates."""

import warnings
from collections import Counter

import numpy as np
import pyvinecopulib as pv
from common import FIVE, arguments, draw, select_size, true_copula, verdict
from joblib import Parallel, delayed

import mmdapps
from mmdapps import copulas

N, TAU, PEER_REPEATS = select_size(2000, 100), 0.5, select_size(20, 1)


def study(family, outliers, repeats, seed):
    warnings.simplefilter("ignore", mmdapps.FitWarning)
    rng, truth = np.random.default_rng(seed), true_copula(family, TAU)
    controls = pv.FitControlsBicop(family_set=pv.families.parametric, selection_criterion="bic")
    ours, peer = Counter(), []
    for repeat in range(repeats):
        data = draw(truth, N, rng, outliers)
        fit = copulas.fit("auto", data)
        ours[fit.family + (f" {fit.rotation}" if fit.rotation else "")] += 1
        if repeat < PEER_REPEATS:
            chosen = pv.Bicop.from_data(pv.to_pseudo_obs(data), controls)
            peer.append(chosen.family == truth.family and chosen.rotation == 0)
    return ours, np.mean(peer)


def main():
    options = arguments(__doc__, repeats=200)
    cases = [(family, outliers) for family in FIVE for outliers in select_size((0, 0.05), (0.05,))]
    results = Parallel(n_jobs=-1)(
        delayed(study)(*case, options.repeats, [options.seed, i]) for i, case in enumerate(cases)
    )
    print(f"n = {N}, tau = {TAU}; {options.repeats} samples a row, {PEER_REPEATS} for the peer")
    print("family    outliers  ours  peer  at least 90%")
    for (family, outliers), (ours, peer) in zip(cases, results, strict=True):
        share = ours.pop(family, 0) / options.repeats
        others = ", ".join(f"{name} x{count}" for name, count in ours.most_common())
        shares = f"{outliers:8.0%}  {share:4.0%}  {peer:4.0%}"
        print(f"{family:9} {shares}  {verdict(share >= 0.9)}  {others}")


if __name__ == "__main__":
    main()
