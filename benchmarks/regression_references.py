"""Classic data sets beside R's lmrob, and the published estimator beside R's regMMD.

Pass a folder that holds real/{starsCYG,hbk,telef}.csv, as in R's robustbase, and
reference/linreg_1000.csv. Without one, only stack loss runs, and --smoke generates files with the
same columns.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import IS_SMOKE, create_parser, verdict

from mmdapps import datasets, kernels, regression

LMROB = {
    "starsCYG": ("Q('log.light') ~ Q('log.Te')", [np.nan, 2.25]),
    "hbk": ("Y ~ X1 + X2 + X3", [-0.19, 0.085, 0.041, -0.054]),
    "telef": ("Calls ~ Year", [np.nan, 0.110]),
}
STACK_LOSS = "stack_loss ~ air_flow + water_temp + acid_conc", [-41.5, 0.939, 0.580, -0.113]
REGMMD = [1.0043, 1.0677, -1.0626, 0.5011, -0.4824, 0.2585, -0.2071, -0.0523, -0.0535]
FILE_COLUMNS = {
    "real/starsCYG.csv": ["log.Te", "log.light"],
    "real/hbk.csv": ["X1", "X2", "X3", "Y"],
    "real/telef.csv": ["Year", "Calls"],
    "reference/linreg_1000.csv": ["y", *(f"x{index}" for index in range(1, len(REGMMD)))],
}


def compare(name, table, formula, reference):
    fit = regression.fit(formula, table)
    gap = ((fit.params - reference) / fit.bse).abs().max()
    print(f"{name}: {fit.params.round(3).tolist()}, within {gap:.2f} errors: {verdict(gap <= 1)}")
    print(f"  flagged rows, from 1: {(np.flatnonzero(fit.outliers) + 1).tolist()}")


def compare_references(directory):
    for stem, case in LMROB.items():
        compare(stem, pd.read_csv(directory / "real" / f"{stem}.csv"), *case)
    rows = pd.read_csv(directory / "reference" / "linreg_1000.csv")
    published = {"contamination": 0, "kernel": kernels.Gaussian(1.5086)}
    found = regression.fit_arrays(rows.filter(like="x"), rows["y"], **published).params
    worst = (found - REGMMD).abs().max()
    print(f"linreg_1000: within {worst:.4f} of regMMD: {verdict(worst <= 0.002)}")


def write_smoke_inputs(directory, rng):
    for name, columns in FILE_COLUMNS.items():
        path = directory / name
        path.parent.mkdir(exist_ok=True)
        pd.DataFrame(rng.normal(size=(100, len(columns))), columns=columns).to_csv(
            path, index=False
        )


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("directory", nargs="?", type=Path)
    options = parser.parse_args()
    compare("stack loss", datasets.load("stackloss"), *STACK_LOSS)
    if options.directory:
        compare_references(options.directory)
    elif IS_SMOKE:
        with tempfile.TemporaryDirectory() as directory:
            write_smoke_inputs(Path(directory), np.random.default_rng(options.seed))
            compare_references(Path(directory))
