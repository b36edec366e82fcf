"""Plain MMD beside reference values, and the default fit on the S&P 500 and NASDAQ.

Pass the folder that holds cop_gaussian_1000.csv and cop_clayton_1000.csv to include those.
Without it, --smoke generates files with the same columns.
"""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import IS_SMOKE, create_parser, draw, likelihood_fit, select_size, true_copula, verdict

import mmdapps
from mmdapps import copulas, datasets
from mmdapps.copulas.families import FAMILIES
from mmdapps.kernels import Gaussian

# The bandwidth on uniforms, the exact minimiser's tau, and MMDCopula 0.2.1 over three seeds.
REFERENCES = {"gaussian": (0.25, 0.4720, "0.468-0.476"), "clayton": (0.1, 0.4911, "0.484-0.487")}
FILE_NAME, COLUMNS = "cop_{}_1000.csv", ["u1", "u2"]


def plain(label, exact, family, data, **options):
    for optimizer in "gauss-newton", "sgd":
        tau = copulas.fit(family, data, contamination=0, optimizer=optimizer, **options).tau
        met = verdict(abs(tau - exact) <= 1e-3)
        print(f"{label}, {optimizer}: tau {tau:.4f}, exact {exact}, {met}")


def compare_references(directory):
    for family, (bandwidth, exact, peer) in REFERENCES.items():
        data = pd.read_csv(directory / FILE_NAME.format(family))[COLUMNS]
        label = f"{family} (MMDCopula {peer})"
        plain(label, exact, family, data, scores="uniform", kernel=Gaussian(bandwidth))


def write_smoke_inputs(directory, rng):
    for family in REFERENCES:
        data = pd.DataFrame(draw(true_copula(family, 0.5), 100, rng), columns=COLUMNS)
        data.to_csv(directory / FILE_NAME.format(family))


def main():
    parser = create_parser(__doc__)
    parser.add_argument("directories", nargs="*", type=Path)
    options = parser.parse_args()
    warnings.simplefilter("ignore", mmdapps.ConvergenceWarning)
    for directory in options.directories:
        compare_references(directory)
    if IS_SMOKE and not options.directories:
        with tempfile.TemporaryDirectory() as directory:
            write_smoke_inputs(Path(directory), np.random.default_rng(options.seed))
            compare_references(Path(directory))
    returns = datasets.load("index_returns")
    returns = select_size(returns, returns[:200])
    plain("S&P 500 and NASDAQ", 0.750, "gaussian", returns, kernel=Gaussian(0.8))

    worst = returns.sum(axis=1).nsmallest(20).index
    print("\nfamily            tau  likelihood  flagged  of the 20 worst days  99% ES: long, hedge")
    for family in FAMILIES:
        fit = copulas.fit(family, returns)
        peer = (
            f"{likelihood_fit(family, returns.to_numpy()).tau:.3f}"
            if FAMILIES[family].has_density
            else ""
        )
        flags = f"{fit.outliers.sum():7}  {fit.outliers[worst].sum():20}"
        risks = "  ".join(f"{fit.expected_shortfall(w):.4f}" for w in ([0.5, 0.5], [1, -1]))
        print(f"{family:15} {fit.tau:.3f}  {peer:>10}  {flags}  {risks}")
    seen = [(-np.expm1(returns) @ w).nlargest(50).mean() for w in ([0.5, 0.5], [1, -1])]
    print(f"{'historical':66}{seen[0]:.4f}  {seen[1]:.4f}")


if __name__ == "__main__":
    main()
