"""`sde.fit` beside the JAX peer of sde_peer.py, warm and in new processes, then on other data.

The peer gets a start that is 20% off, flags nothing and gives no standard errors.
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import sde_peer
from common import arguments, make_cache_environment, seconds, select_size, verdict
from sde_peer import PATHS, RATES, TIMES, X0

from mmdapps import datasets, sde

PEERS = {"peer, same error": "SAME_ERROR"} | select_size({"peer, 1% error": "TUNED"}, {})
DATA = f"paths, times={TIMES.tolist()}, x0={X0}"
OUR_CALL = f"from mmdapps import sde; sde.fit('lotka_volterra', {DATA})"
PEER_CALL = f"import sde_peer; sde_peer.fit({DATA}, settings=sde_peer.{{}})"
FIRST_CALL = """
import sys, time
began = time.perf_counter()
import numpy
paths = numpy.load(sys.argv[1])
{}
print(time.perf_counter() - began)
"""


def predation(n, rng):
    return sde.simulate("lotka_volterra", RATES, times=TIMES, x0=X0, n=n, dt=5e-4, rng=rng).values


def ours(paths):
    return sde.fit("lotka_volterra", paths, times=TIMES, x0=X0)


def warm(fit, sets):
    """The median over the data sets of the least time of three calls."""
    fit(sets[0])
    return np.median([min(seconds(fit, data) for _ in range(select_size(3, 1))) for data in sets])


def first_call(call, folder):
    """Seconds in a new process, imports included. `folder` holds the data and Numba's cache."""
    command = [sys.executable, "-c", FIRST_CALL.format(call), Path(folder, "paths.npy")]
    environment = make_cache_environment(folder)
    return float(subprocess.check_output(command, cwd=Path(__file__).parent, env=environment))


def against_the_peer(sets):
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "paths.npy"), sets[0])
        cold, cached = (first_call(OUR_CALL, folder) for _ in range(2))
        firsts = {name: first_call(PEER_CALL.format(s), folder) for name, s in PEERS.items()}
    own = warm(ours, sets)
    print(f"Lotka-Volterra, {PATHS} paths at {len(TIMES)} times. First calls include imports.")
    print(
        f"sde.fit: warm {1000 * own:.1f} ms; first call {cold:.2f} s with a cold Numba cache, "
        f"{cached:.2f} s with a warm one"
    )
    for name, settings in PEERS.items():
        peer = partial(sde_peer.fit, times=TIMES, x0=X0, settings=getattr(sde_peer, settings))
        took, first = warm(peer, sets), firsts[name]
        print(f"{name}: warm {1000 * took:.1f} ms; first call {first:.2f} s")
        for what, ratio, target in (
            ("warm", took / own, 10),
            ("first calls, cold cache", first / cold, 2),
            ("first calls, warm cache", first / cached, 2),
        ):
            print(f"  {what:24} {ratio:5.2f} times as fast; {target}x {verdict(ratio >= target)}")


def other_data(rng):
    def report(name, fit, data):
        print(f"{name:30} {1000 * warm(fit, [data]):9.1f}", flush=True)

    print(f"\n{'sde.fit':30} warm (ms)")
    for n in select_size((5000, 50_000), (50,)):
        report(f"Lotka-Volterra, {n:,} paths", ours, predation(n, rng))
    for n in select_size((2000, 20_000), (200,)):
        path = sde.simulate("ou", (1, 2, 0.5), times=0.1 * np.arange(n), x0=2, rng=rng)
        report(f"One OU path of {n:,} points", partial(sde.fit, "ou"), path)
    columns = {"times": "Year", "states": {"prey": "Hare", "predator": "Lynx"}}
    field = partial(sde.fit, "lotka_volterra_environmental", **columns)
    report("Hare and lynx", field, datasets.load("hare_lynx"))


if __name__ == "__main__":
    options = arguments(__doc__, repeats=7)
    generator = np.random.default_rng(options.seed)
    against_the_peer([predation(PATHS, generator) for _ in range(options.repeats)])
    other_data(generator)
