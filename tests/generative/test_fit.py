import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mmdapps
from mmdapps import generative
from mmdapps.generative import Network
from mmdapps.kernels import Gaussian

torch = pytest.importorskip("torch")
nn = torch.nn

NORMAL = np.random.default_rng(0).normal(size=(200, 2))


def brief(model, data, **options):
    """A fit that is stopped after a few steps."""
    with pytest.warns(mmdapps.ConvergenceWarning, match="max_steps"):
        return generative.fit(model, data, **{"max_steps": 10, "batch_size": 32} | options)


@pytest.fixture(scope="module")
def table():
    """A parabola in odd units, with a constant column, far outliers and gaps."""
    rng = np.random.default_rng(1)
    z = rng.normal(size=1500)
    columns = {"a": 5e8 + 1e6 * z, "b": 1e-6 * (z**2 + 0.3 * rng.normal(size=1500)), "c": 3.0}
    table = pd.DataFrame(columns, pd.date_range("2020-01-01", periods=1500))
    table.iloc[:75, :2] = 1e12
    table.iloc[100:110, 1] = np.nan
    return table


@pytest.fixture(scope="module")
def fit(table):
    return generative.fit(Network((32, 32)), table, batch_size=128)


def test_a_curved_law_is_learnt_from_dirty_data(fit, table):
    drawn = fit.sample(20_000, rng=0)
    assert list(drawn.columns) == ["a", "b", "c"] and (drawn.c == 3).all()
    z = (drawn.a - 5e8) / 1e6
    assert stats.kstest(z, "norm").statistic < 1.95 / np.sqrt(1270)  # the data's own 0.1% bound
    assert stats.iqr(drawn.b * 1e6 - z**2, scale="normal") < 0.6  # 0.3 in truth; 1.6 if Gaussian
    assert table[fit.outliers].index.equals(table.index[:75])
    assert (fit.nobs, fit.outliers.isna().sum(), fit.converged) == (1490, 10, True)
    assert fit.mmd**2 < fit.history["held_out"].iloc[0] / 5
    assert all(text in str(fit.summary()) for text in ("10 row(s) with missing", "75 row(s) lie"))


def test_claims_that_are_mostly_zero_do_not_all_become_zero():
    rng = np.random.default_rng(2)
    claims = rng.lognormal(7, 1.5, 2000) * (rng.random(2000) < 0.3)
    drawn = generative.fit(Network((32, 32)), claims, batch_size=128).sample(20_000, rng=0)
    # A kernel cannot tell 0 from a claim that is tiny beside the others.
    for size in 500, 5000:
        assert np.mean(drawn > size) == pytest.approx(np.mean(claims > size), abs=0.04)
    assert drawn.min() == 0


def test_the_module_maps_uniforms_to_data_and_is_a_copy(fit):
    module, before = fit.module, fit.sample(5, rng=0)
    rows = module(torch.rand(2000, module.noise, generator=torch.Generator().manual_seed(0)))
    assert rows[:, 0].median().item() == pytest.approx(5e8, abs=2e5)
    nn.init.zeros_(module.network.linear.weight)
    assert fit.sample(5, rng=0).equals(before) and not fit.sample(5).equals(fit.sample(5))


@pytest.mark.parametrize("data", [False, True])
def test_a_loaded_fit_behaves_as_the_saved_one(fit, data, tmp_path):
    fit.save(tmp_path / "f", data=data)
    json.loads((tmp_path / "f").read_text(), parse_constant=pytest.fail)
    loaded = pickle.loads(pickle.dumps(mmdapps.load(tmp_path / "f")))
    assert loaded.history.equals(fit.history)
    actual, expected = loaded.sample(2000, rng=0), fit.sample(2000, rng=0)
    if data:
        assert actual.equals(expected) and str(loaded.summary()) == str(fit.summary())
        assert loaded.outliers.equals(fit.outliers) and len(loaded.plot().axes) == 3
    else:
        # The draws move by less than the standard error of the data's mean.
        assert ((actual - expected).abs().mean() <= expected.std() / np.sqrt(fit.nobs)).all()
        assert loaded.summary().notes == fit.summary().notes
        assert [row[0] for row in loaded.summary().tables[1].rows] == [
            "a: generated",
            "b: generated",
        ]
        with pytest.raises(ValueError, match="data=True"):
            loaded.plot()


def test_a_file_of_format_1_still_samples():
    """It was trained on 1,000 draws of N(10, 2²)."""
    loaded = mmdapps.load(Path(__file__).parents[1] / "io/saved/v1_generator.json")
    assert stats.kstest(loaded.sample(20_000, rng=0), stats.norm(10, 2).cdf).statistic < 1.95 / 30


def test_pictures(fit):
    assert fit.plot(image=(1, 3)).axes[2].get_title() == "generated"
    with pytest.raises(ValueError, match="product is 3"):
        fit.plot(image=(8, 8))


def test_units_do_not_matter():
    unit, shift = np.array([1e6, 1e-6]), np.array([1e9, 0])
    plain, scaled = (brief("mlp", x).sample(50, rng=0) for x in (NORMAL, NORMAL * unit + shift))
    np.testing.assert_allclose((scaled - shift) / unit, plain, atol=1e-3)


def test_a_fit_repeats_and_leaves_everything_as_it_was(tmp_path):
    model = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(0.1), nn.Linear(8, 2))
    weights, threads = model[0].weight.clone(), torch.get_num_threads()
    first = brief(model, NORMAL, critic=True)
    torch.rand(1)
    state = torch.get_rng_state()
    with torch.no_grad():
        second = brief(model, torch.tensor(NORMAL), critic=True)
    brief("mlp", NORMAL, n_jobs=threads + 1)
    second.save(tmp_path / "f")
    drawn = mmdapps.load(tmp_path / "f", model=model).sample(9, rng=0)
    np.testing.assert_allclose(drawn, first.sample(9, rng=0), atol=1e-12)
    assert torch.get_rng_state().equal(state) and torch.get_num_threads() == threads
    assert model[0].weight.equal(weights) and not first.converged
    with pytest.raises(ValueError, match="model="):
        mmdapps.load(tmp_path / "f")
    with pytest.raises(ValueError, match="do not fit"):
        mmdapps.load(tmp_path / "f", model=nn.Linear(3, 2))


@pytest.mark.parametrize(
    ("options", "low", "width"),
    [({"critic": True}, 5000, 100), ({"rescale": False, "kernel": Gaussian(0.5)}, 0.5, 1)],
)
def test_a_linear_module_finds_a_uniform_law(options, low, width):
    model, x = nn.Linear(1, 1), np.random.default_rng(0).uniform(low, low + width, 400)
    nn.init.constant_(model.weight, 0.2), nn.init.zeros_(model.bias)
    found = generative.fit(model, x, batch_size=64, **options)
    ends = found.module(torch.tensor([[0.0], [1.0]])).detach().ravel()
    # An end that is estimated from moments has a standard error of width·√(2/15n).
    np.testing.assert_allclose(ends, [low, low + width], atol=4 * width * np.sqrt(2 / 15 / 360))
    assert found.sample(3).shape == (3,)


def test_a_critic_finds_a_difference_that_it_first_misses():
    from mmdapps.generative.backend import isolated
    from mmdapps.generative.training import Critic

    rng = np.random.default_rng(0)

    def batches(count):
        x, y = torch.tensor(rng.normal(size=(2, count, 10)))
        y[:, 0] *= 0.2
        return x, y

    with isolated(rng):
        critic, unseen = Critic(True, batches(64)[0], 0.03), batches(500)
        before = critic.squared_mmd(*unseen).item()
        for _ in range(100):
            critic.optimizer.zero_grad()
            critic.squared_mmd(*batches(64)).backward()
            critic.optimizer.step()
    assert critic.squared_mmd(*unseen).item() > 10 * abs(before)


def test_progress_and_the_data_alone(capsys):
    assert brief(NORMAL, None, progress=True).history.index.tolist() == [0, 10]
    assert "Training" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        ((NORMAL, "mlp"), {}, TypeError, "first argument"),
        (("mlp",), {}, TypeError, "data are missing"),
        ((NORMAL.T,), {}, ValueError, r"shape \(2, 200\)"),
        ((np.ones((50, 2)),), {}, ValueError, "constant"),
        ((NORMAL,), {"device": "cuda"}, ValueError, "own loop"),
        ((NORMAL,), {"critic": "yes"}, TypeError, "critic must be"),
        ((NORMAL,), {"critic": nn.Linear(5, 1)}, ValueError, "critic fails"),
        ((NORMAL,), {"learning_rate": 0}, ValueError, "learning_rate"),
        ((NORMAL,), {"steps": 5}, TypeError, "max_steps"),
        ((nn.Linear(2, 3), NORMAL), {}, ValueError, "returns 3 value"),
        ((nn.Linear(2, 2), NORMAL), {"noise": 5}, ValueError, "noise="),
        ((nn.ReLU(), NORMAL), {}, ValueError, "without a parameter"),
    ],
)
def test_bad_input(arguments, options, error, message):
    with pytest.raises(error, match=message):
        generative.fit(*arguments, **options)
