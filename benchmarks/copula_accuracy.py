"""Error of tau beside the likelihood's, tail dependence, and coverage of 95% intervals."""

import warnings

import numpy as np
from common import FIVE, arguments, draw, likelihood_fit, select_size, true_copula, verdict
from joblib import Parallel, delayed

import mmdapps
from mmdapps import copulas

N = select_size(1000, 200)


def study(family, tau, repeats, seed):
    warnings.simplefilter("ignore", mmdapps.FitWarning)
    rng, truth = np.random.default_rng(seed), true_copula(family, tau)
    values, rows = truth.parameters.ravel(), []
    for _ in range(repeats):
        clean, dirty = draw(truth, N, rng), draw(truth, N, rng, outliers=0.05)
        fit, dirty_fit = copulas.fit(family, clean), copulas.fit(family, dirty)
        low, high = fit.conf_int().to_numpy().T
        rows.append(
            [
                likelihood_fit(family, clean).tau - tau,
                fit.tau - tau,
                dirty_fit.tau - tau,
                fit.tail_dependence["lower"] - truth.taildep[0, 0],
                dirty_fit.tail_dependence["lower"] - truth.taildep[0, 0],
                abs(fit.tau - tau) <= 1.96 * fit.tau_se,
                *((low <= values) & (values <= high)),
            ]
        )
    rows = np.array(rows)
    return np.sqrt(np.mean(rows[:, :3] ** 2, axis=0)), rows[:, 3:5].mean(0), rows[:, 5:].mean(0)


def main():
    options = arguments(__doc__, repeats=1000)
    cases = [(family, tau) for family in FIVE for tau in select_size((0.2, 0.5, 0.8), (0.5,))]
    results = Parallel(n_jobs=-1)(
        delayed(study)(*case, options.repeats, [options.seed, i]) for i, case in enumerate(cases)
    )
    print(f"n = {N}, {options.repeats} samples a row; dirty means 5% corner outliers")
    print("family    tau  likelihood  clean/likelihood  dirty/clean  coverage: tau, parameters")
    for (family, tau), ((peer, clean, dirty), _, coverage) in zip(cases, results, strict=True):
        covered = " ".join(f"{share:.1%}" for share in coverage)
        ratios = f"{clean / peer:16.2f}  {dirty / clean:11.2f}"
        print(f"{family:9} {tau}  {peer:10.4f}  {ratios}  {covered}")
    errors = np.array([result[0] for result in results])
    efficiency, harm = (errors[:, 1] / errors[:, 0]).max(), (errors[:, 2] / errors[:, 1]).max()
    coverage = np.concatenate([result[2] for result in results])
    print(f"\nclean/likelihood at most 1.25: {efficiency:.2f}, {verdict(efficiency <= 1.25)}")
    print(f"dirty/clean at most 1.5: {harm:.2f}, {verdict(harm <= 1.5)}")
    inside = (coverage >= 0.93) & (coverage <= 0.97)
    print(
        f"coverage 93-97%: {coverage.min():.1%} to {coverage.max():.1%}, mean "
        f"{coverage.mean():.1%}, {verdict(inside.all())} ({inside.sum()} of {len(inside)} inside)"
    )
    for (family, tau), (_, bias, _) in zip(cases, results, strict=True):
        if family == "student":
            print(
                f"Student tail dependence within 0.03 at tau {tau}: clean {bias[0]:+.3f}, "
                f"dirty {bias[1]:+.3f}, {verdict(np.abs(bias).max() <= 0.03)}"
            )


if __name__ == "__main__":
    main()
