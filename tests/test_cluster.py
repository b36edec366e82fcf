"""Many fits on a real Dask cluster, which listens on the loopback address only."""

import os
import sys
import threading
import time
import types
from contextlib import contextmanager
from functools import partial

import joblib
import numba
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from threadpoolctl import threadpool_info

import mmdapps
from mmdapps import bayes, copulas, distributions, kernels, regression, sde
from mmdapps.core.parallel import run_tasks, worker_count

distributed = pytest.importorskip("distributed")

RNG = np.random.default_rng(0)
X = RNG.normal(2, 1, 200)
RETURNS = pd.DataFrame(RNG.standard_t(5, (200, 3)) + RNG.normal(size=(200, 1))) / 100
TABLE = pd.DataFrame({"x": np.exp(X), "g": RNG.choice(["a", "b"], 200), "y": X + RNG.random(200)})
LINE, POSITIVE = (None, None), (0, None)
NORMAL = {"loc": LINE, "scale": POSITIVE}


@pytest.fixture(scope="module")
def client():
    loopback = {"host": "127.0.0.1", "dashboard_address": None}
    # Several threads a library, so that it takes our own limits to bring them down to one.
    environment = {"OPENBLAS_NUM_THREADS": "2", "OMP_NUM_THREADS": "2"}
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            memory_limit=0,
            env=environment,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            silence_logs=50,
            **loopback,
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def tasks_seen(client):
    return client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)


@contextmanager
def on(client):
    """The Dask back end with no further argument, and proof that it was used."""
    before = tasks_seen(client)
    with joblib.parallel_config(backend="dask"):
        yield
    assert tasks_seen(client) > before


def posterior(fit, prior=None, **options):
    return bayes.sample(fit, prior, **options)["posterior"].to_dataset().to_dataarray().to_numpy()


def normal():
    return distributions.fit("normal", X)


def jitted_simulator():
    logistic = numba.njit(lambda loc, scale, u: loc + scale * np.log(u / (1 - u)))
    model = mmdapps.Simulator(lambda p, u: logistic(p.loc, p.scale, u), NORMAL, noise=1)
    return mmdapps.fit(model, X)


def own_sde():
    target, params = 1.0, {"speed": POSITIVE, "sigma": POSITIVE}
    model = sde.SDE(
        lambda x, t, p: p.speed * (target - x.y), lambda x, t, p: p.sigma, {"y": LINE}, params
    )
    grid = {"times": [0.5, 1.0], "x0": 0.0}
    paths = sde.simulate(model, {"speed": 2, "sigma": 0.5}, n=100, rng=0, **grid)
    assert model.compiled
    return sde.fit(model, paths, start={"speed": 1, "sigma": 1}, **grid)


def own_kernel():
    kernel = kernels.Custom(lambda a, b: np.exp(-((a - b.T) ** 2) / 9))
    return distributions.fit("normal", X, kernel=kernel)


PRIOR = {"loc": stats.norm(2, 1), "scale": stats.lognorm(0.5)}
JOBS = {
    "bootstrap": lambda: copulas.fit("student", RETURNS[[0, 1]], n_jobs=1).bootstrap(9).params,
    "gof": lambda: normal().gof(19).pvalue,
    "posterior bootstrap": lambda: posterior(normal(), draws=20),
    "mcmc": lambda: posterior(normal(), PRIOR, draws=300, warmup=100, chains=2),
    "abc": lambda: posterior(normal(), PRIOR, method="abc", quantile=0.2, budget=600),
    "pairs": lambda: copulas.fit("student", RETURNS).cov_params(),
    "vine": lambda: copulas.fit("vine", RETURNS, families=["gaussian", "frank"]).cov_params(),
    "rolling": lambda: mmdapps.rolling(distributions.fit, "normal", X, window=100, step=20).params,
    "rolling pair": lambda: mmdapps.rolling(copulas.fit, "frank", RETURNS[[0, 1]], window=190).bse,
    "backtest": lambda: copulas.backtest(
        "gaussian", RETURNS, [1, 1, -1], 0.95, window=150, refit=25, margins="garch"
    ).to_frame()["expected_shortfall"],
    "formula": lambda: regression.fit("y ~ np.log(x) + C(g)", TABLE).bootstrap(4).params,
    "jitted simulator": lambda: jitted_simulator().bootstrap(2).params,
    "own sde": lambda: own_sde().bootstrap(2).params,
    "own kernel": lambda: own_kernel().bootstrap(2).params,
}


@pytest.mark.parametrize("name", JOBS)
def test_a_cluster_and_threads_give_the_bits_of_one_process(client, name):
    with joblib.parallel_config(n_jobs=1):
        expected = JOBS[name]()
    with on(client):
        np.testing.assert_array_equal(JOBS[name](), expected)
    if name not in ("jitted simulator", "own sde"):  # which would only compile again
        with joblib.parallel_config("threading", n_jobs=3):
            np.testing.assert_array_equal(JOBS[name](), expected)


def test_steps_that_share_state_stay_in_this_process(client):
    expected, before = posterior(normal(), PRIOR, method="vi", steps=20), tasks_seen(client)
    with joblib.parallel_config(backend="dask"):
        np.testing.assert_array_equal(posterior(normal(), PRIOR, method="vi", steps=20), expected)
        assert list(run_tasks(lambda _: os.getpid(), [0, 1], "", 1)) == [os.getpid()] * 2
    assert tasks_seen(client) == before


def test_a_task_gets_one_thread_and_no_workers_of_its_own(client):
    def look(_):
        blas = {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}
        inner = set(run_tasks(lambda _: (os.getpid(), threading.get_ident()), range(3), "", -1))
        return os.getpid(), blas, worker_count(-1), inner == {(os.getpid(), threading.get_ident())}

    with on(client):
        seen = list(run_tasks(look, range(4), ""))
        assert (worker_count(None), worker_count(-1)) == (1, joblib.cpu_count())
    assert {pid for pid, *_ in seen} <= set(client.run(os.getpid).values())
    assert [rest for _, *rest in seen] == [[{1}, 1, True]] * 4
    assert client.submit(worker_count, -1).result() == 1  # the user's own task


def test_large_data_are_pickled_once_and_reach_every_worker(client, tmp_path):
    pickled, data = [], np.arange(1e5)

    class Counted:
        def __reduce__(self):
            pickled.append(1)
            return int, (0,)

    def task(zero, item):
        (tmp_path / str(os.getpid())).touch()
        deadline = time.monotonic() + 60
        while len(list(tmp_path.iterdir())) < 2 and time.monotonic() < deadline:
            time.sleep(0.02)
        return data[item] + zero

    with on(client):
        assert list(run_tasks(partial(task, Counted()), range(20), "")) == list(range(20))
    assert pickled == [1] and len(list(tmp_path.iterdir())) == 2


def test_errors_come_back_and_nothing_waits_for_ever(client, monkeypatch):
    lock, module = threading.Lock(), types.ModuleType("only_on_this_machine")
    exec("def task(item): return item", vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for task, error, message in [
        (lambda item: 1 / item, ZeroDivisionError, "division"),
        (lambda _: lock.locked(), TypeError, "cannot be sent.*lock"),
        (module.task, ImportError, "only_on_this_machine.*upload_file"),
    ]:
        with joblib.parallel_config(backend="dask"), pytest.raises(error, match=message):
            list(run_tasks(task, range(8), ""))


def test_an_interrupted_run_frees_the_cluster_and_a_bar_shows(client, capsys):
    with joblib.parallel_config(backend="dask"):
        outcomes = run_tasks(lambda item: time.sleep(0.05) or item, range(10_000), "")
        assert next(outcomes) == 0
        with pytest.warns(UserWarning, match="cancelled"), pytest.raises(KeyboardInterrupt):
            outcomes.throw(KeyboardInterrupt)
        assert list(run_tasks(abs, range(5), "Counting", progress=True)) == list(range(5))
    assert "Counting" in capsys.readouterr().err
    deadline = time.monotonic() + 60
    while client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_losing_a_worker_in_mid_run_changes_nothing(client, tmp_path, monkeypatch):
    home, ballast, armed = os.getpid(), np.ones(10**5), tmp_path / "armed"

    def simulate(p, u):
        if os.getpid() != home and armed.exists():
            worker = distributed.get_worker()
            if worker.state.executed_count > worker.executed_before + 1:  # some batches are done
                try:
                    armed.rename(tmp_path / str(os.getpid()))  # which only one worker can do
                except FileNotFoundError:
                    pass
                else:
                    os._exit(1)
        return p.loc + p.scale * ballast[0] * special.ndtri(u)

    def note(dask_worker):
        dask_worker.executed_before = dask_worker.state.executed_count

    fit = mmdapps.fit(mmdapps.Simulator(simulate, NORMAL, noise=1), X)
    expected = fit.bootstrap(12, n_jobs=1).params
    monkeypatch.setattr("mmdapps.core.cluster.BATCH_SECONDS", 0)  # a replicate in each batch
    client.run(note)
    armed.touch()
    with on(client):
        pd.testing.assert_frame_equal(fit.bootstrap(12).params, expected, check_exact=True)
    (killed,) = tmp_path.iterdir()
    assert killed.name.isdigit()
    client.wait_for_workers(2)
    assert int(killed.name) not in client.run(os.getpid).values()
