import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mmdapps
from mmdapps.generative import bandwidth_mixture, loss, mmd_loss
from mmdapps.kernels import Cauchy, Gaussian, Inverse, Laplace

torch = pytest.importorskip("torch")

KERNELS = [
    Gaussian(1.5),
    Laplace(2.0),
    Cauchy([1.0, 2.0, 0.5]),
    Inverse(1.0, norm="l1"),
    Gaussian(3.0) + Gaussian(0.5) + Cauchy(1.0) + Laplace(1.0) + Inverse(4.0),
]


def samples(n, m, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, 3)), rng.normal(0.5, 2, size=(m, 3))


@given(
    st.sampled_from([*KERNELS, "gaussian", "laplace"]),
    st.booleans(),
    st.integers(2, 30),
    st.integers(2, 30),
    st.sampled_from([0.0, 1e6]),
)
def test_the_loss_is_the_packages_squared_mmd(kernel, unbiased, n, m, shift):
    x, y = (sample + shift for sample in samples(n, m))
    expected = mmdapps.mmd(x, y, kernel=kernel, squared=True, unbiased=unbiased)
    found = mmd_loss(torch.tensor(x), y, kernel=kernel, unbiased=unbiased)
    assert found.item() == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("unbiased", [False, True])
@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_gradients_match_differences(kernel, unbiased):
    points = [torch.tensor(sample, requires_grad=True) for sample in samples(4, 3)]
    assert torch.autograd.gradcheck(
        lambda x, y: mmd_loss(x, y, kernel=kernel, unbiased=unbiased), points
    )


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_ties_and_far_rows_in_single_precision(kernel):
    x, y = (sample.astype("float32") for sample in samples(20, 20))
    x[:2], y[:2], x[2:5] = 1e12, 1e12, y[5]
    points = torch.tensor(x, requires_grad=True)
    value = mmd_loss(points, y, kernel=kernel)
    value.backward()
    assert value.item() == pytest.approx(mmdapps.mmd(x, y, kernel=kernel, squared=True), abs=1e-6)
    assert points.grad.isfinite().all()


def test_tiles_change_neither_value_nor_gradient(monkeypatch):
    def both():
        x, y = (torch.tensor(sample, requires_grad=True) for sample in samples(23, 17))
        value = mmd_loss(x, y, kernel=KERNELS[-1], unbiased=True)
        return value, *torch.autograd.grad(value, (x, y))

    whole = both()
    monkeypatch.setattr(loss, "TILE_PAIRS", 100)
    torch.testing.assert_close(both(), whole)


def test_a_kernel_written_in_torch_and_images():
    x, y = map(torch.tensor, samples(9, 8))
    own = mmd_loss(x[:, None], y[:, None], kernel=lambda a, b: (-torch.cdist(a, b) / 2).exp())
    assert own.item() == pytest.approx(mmdapps.mmd(x, y, kernel=Laplace(2), squared=True))


def test_the_mixture_follows_the_units():
    x = samples(100, 2)[0]
    widths = [[k.bandwidth for k in bandwidth_mixture(z).parts] for z in (x, torch.tensor(1e6 * x))]
    np.testing.assert_allclose(widths[1], 1e6 * np.array(widths[0]))


@pytest.mark.parametrize(
    ("x", "options", "error", "message"),
    [
        (np.ones((4, 2)), {}, ValueError, "2 column"),
        (np.ones((1, 3)), {"unbiased": True}, ValueError, "needs 2 row"),
        (np.full((4, 3), np.nan), {}, ValueError, "missing or infinite"),
        (np.ones((4, 3)), {"kernel": lambda a, b: Gaussian(1)(a, b)}, TypeError, "differentiated"),
    ],
)
def test_bad_input(x, options, error, message):
    with pytest.raises(error, match=message):
        mmd_loss(torch.tensor(x, requires_grad=True), np.ones((5, 3)), **options)
