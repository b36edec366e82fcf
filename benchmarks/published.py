"""The experiments of examples/published_experiments.py, with full repeats."""

import contextlib
import io
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
from common import arguments, select_size

EXAMPLE = Path(__file__).parents[1] / "examples" / "published_experiments.py"
# From 200 repeats, so each is off by about 0.005. The bandwidth is not stated.
PUBLISHED = pd.DataFrame(
    {"MLE": [0.081, 0.276, 10.008], "MMD": [0.094, 0.095, 0.088], "KS": [0.088, 0.088, 0.082]},
    index=["clean", "2% Cauchy", "1% at 1,000"],
)


def main():
    options = arguments(__doc__, repeats=200)
    rng, repeats = np.random.default_rng(options.seed), options.repeats
    with contextlib.redirect_stdout(io.StringIO()):
        example = SimpleNamespace(**runpy.run_path(str(EXAMPLE)))

    table = {"ours": example.normal_location(repeats, rng), "published": PUBLISHED}
    print("Normal location: mean absolute error", pd.concat(table, axis=1).round(3), sep="\n")

    tops = pd.DataFrame([example.uniform(rng) for _ in range(max(repeats // 4, 1))])
    print("\nUniform: θ, which is 1", tops.agg(["mean", "std"]).round(3), sep="\n")

    found = [example.unbounded_density(rng) for _ in range(max(repeats // 4, 1))]
    misses = pd.DataFrame([comparison.params["loc"] - 2 for comparison in found]).abs()
    print("\nUnbounded density: mean absolute error", misses.mean().round(4).to_string(), sep="\n")
    print(
        f"The likelihood was refused {sum('kl' in c.refused for c in found)} of {len(found)} times."
    )

    for strays in select_size((0, 10), (10,)):
        starts = pd.concat(
            [example.lotka_volterra(strays, rng).params for _ in range(max(repeats // 10, 1))]
        )
        print(f"\nLotka-Volterra from {example.START}, with {strays}% of the paths from (50, 50)")
        print(starts.groupby(level=0).agg(["mean", "sem"]).round(1))


if __name__ == "__main__":
    main()
