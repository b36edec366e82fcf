"""Kernels. Each built-in one is a function of r = ‖x − y‖ / bandwidth."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, ClassVar

import numpy as np

from mmdapps.core.arrays import Array, namespace, on_gpu
from mmdapps.core.checks import check_choice
from mmdapps.core.distances import SquaredDistances, manhattan

Tiles = Callable[[slice, slice], Array]
Bandwidth = float | Sequence[float] | Array


class Kernel(ABC):
    """A positive definite function of two points. The sum of two kernels is their mean."""

    @abstractmethod
    def tiles(self, x: Array, y: Array) -> Tiles:
        """A function that gives any block of the matrix k(x[i], y[j]) as a new array."""

    @property
    def parts(self) -> tuple[Kernel, ...]:
        return (self,)

    @property
    def needs_bandwidth(self) -> bool:
        return False

    def with_default_bandwidth(self, bandwidth: Bandwidth) -> Kernel:
        """This kernel, with `bandwidth` wherever it has none."""
        return self

    def __call__(self, x: Any, y: Any) -> Array:
        """The whole matrix k(x[i], y[j]); a vector is a set of points on the line."""
        xp = namespace(x)
        x, y = (xp.asarray(z, dtype=float).reshape(len(z), -1) for z in (x, y))
        return self.tiles(x, y)(slice(None), slice(None))

    def on_line(self, x: Array, y: Array) -> Array:
        """k(x, y) for arrays of numbers that broadcast. Only a built-in kernel has this."""
        raise NotImplementedError

    def __add__(self, other: Kernel) -> Sum:
        return Sum(self, other)


@dataclass(frozen=True, repr=False)
class Radial(Kernel):
    """A kernel with a bandwidth: one number, one for each column, or None to follow the data."""

    bandwidth: Bandwidth | None = None
    norm: str = "l2"

    smooth: ClassVar[bool]  # a function of r², and so positive definite only with the L2 norm

    def __post_init__(self) -> None:
        check_choice(
            f"norm for the {type(self).__name__} kernel",
            self.norm,
            ["l2"] if self.smooth else ["l2", "l1"],
        )
        if self.bandwidth is None:
            return
        widths = np.asarray(self.bandwidth)
        if not (
            widths.dtype.kind in "iuf"
            and widths.ndim <= 1
            and widths.size
            and np.all(np.isfinite(widths) & (widths > 0))
        ):
            raise ValueError(
                "bandwidth must be a positive number, or one for each column, "
                f"not {self.bandwidth!r}."
            )
        plain = widths.astype(float).ravel().tolist()
        object.__setattr__(self, "bandwidth", plain[0] if len(plain) == 1 else tuple(plain))

    @abstractmethod
    def profile(self, r: Array) -> Array:
        """The kernel's values from r, or from r² if it is smooth. May overwrite `r`.

        This and `fall` are also traced for the GPU, so they may use only NumPy's ufuncs.
        """

    @abstractmethod
    def fall(self, values: Array) -> Array:
        """−dk/d(r²) where the kernel has these values; 0 at a kink."""

    @property
    def needs_bandwidth(self) -> bool:
        return self.bandwidth is None

    def with_default_bandwidth(self, bandwidth: Bandwidth) -> Kernel:
        return replace(self, bandwidth=bandwidth) if self.needs_bandwidth else self

    def widths(self, columns: int) -> Array:
        """The bandwidth of each column."""
        if self.bandwidth is None:
            raise ValueError(f"{self!r} needs a bandwidth before it can be evaluated.")
        if np.size(self.bandwidth) not in (1, columns):
            raise ValueError(
                f"{self!r} has {np.size(self.bandwidth)} bandwidths for {columns} columns."
            )
        return np.full(columns, self.bandwidth)

    def sums_gaps(self, columns: int) -> bool:
        """Whether `profile` takes the sum of the columns' absolute gaps, with no root."""
        return self.norm == "l1" or (columns == 1 and not self.smooth)

    def tiles(self, x: Array, y: Array) -> Tiles:
        xp = namespace(x)
        widths = xp.asarray(self.widths(x.shape[1]))
        if self.sums_gaps(x.shape[1]):
            return lambda rows, columns: self.profile(manhattan(x[rows], y[columns], widths))
        squared = SquaredDistances(x, y, widths, near_zero=not self.smooth)

        def tile(rows: slice, columns: slice) -> Array:
            r = squared(rows, columns)
            return self.profile(r if self.smooth else xp.sqrt(r, out=r))

        return tile

    def on_line(self, x: Array, y: Array) -> Array:
        xp, width = namespace(x), float(self.widths(1)[0])
        r = x / width - y / width
        return self.profile(xp.square(r, out=r) if self.smooth else xp.abs(r, out=r))

    def __repr__(self) -> str:
        widths = [] if self.bandwidth is None else [f"{w:.5g}" for w in np.ravel(self.bandwidth)]
        shown = f"({', '.join(widths)})" if len(widths) > 1 else "".join(widths)
        norm = "" if self.norm == "l2" else f"{', ' if shown else ''}norm={self.norm!r}"
        return f"{type(self).__name__}({shown}{norm})"


def _decay(r: Array) -> Array:
    if isinstance(r, np.ndarray):  # NumPy's exp is several times slower where it underflows
        r.clip(-1, 300, out=r)
    return np.exp(np.negative(r, out=r), out=r)


def _over_twice(slopes: Array, r: Array) -> Array:
    return slopes * (r > 1e-7) / np.maximum(2 * r, 2e-7)


def _reciprocal(r: Array) -> Array:
    r += 1
    return np.reciprocal(r, out=r)


class Gaussian(Radial):
    """exp(−r²), with r = ‖x − y‖ / `bandwidth` in the "l2" `norm`.

    Papers that write exp(−‖x − y‖² / 2l²) have bandwidth √2·l.
    """

    smooth = True

    def profile(self, r: Array) -> Array:
        return _decay(r)

    def fall(self, values: Array) -> Array:
        return values


class Laplace(Radial):
    """exp(−r), with r = ‖x − y‖ / `bandwidth` in the "l2" or "l1" `norm`."""

    smooth = False

    def profile(self, r: Array) -> Array:
        return _decay(r)

    def fall(self, values: Array) -> Array:
        return _over_twice(values, -np.log(values + 1e-300))


class Cauchy(Radial):
    """1 / (1 + r²), with r = ‖x − y‖ / `bandwidth` in the "l2" `norm`."""

    smooth = True

    def profile(self, r: Array) -> Array:
        return _reciprocal(r)

    def fall(self, values: Array) -> Array:
        return values**2


class Inverse(Radial):
    """1 / (1 + r), with r = ‖x − y‖ / `bandwidth` in the "l2" or "l1" `norm`."""

    smooth = False

    def profile(self, r: Array) -> Array:
        return _reciprocal(r)

    def fall(self, values: Array) -> Array:
        return _over_twice(values**2, 1 / (values + 1e-300) - 1)


@dataclass(frozen=True, init=False, repr=False)
class Sum(Kernel):
    """The mean of several kernels. Nested sums are flattened, so every term weighs the same."""

    terms: tuple[Kernel, ...]

    def __init__(self, *kernels: Kernel) -> None:
        if not kernels or not all(isinstance(kernel, Kernel) for kernel in kernels):
            raise TypeError(f"A sum needs one or more kernel objects, not {kernels!r}.")
        object.__setattr__(self, "terms", tuple(part for k in kernels for part in k.parts))

    @property
    def parts(self) -> tuple[Kernel, ...]:
        return self.terms

    @property
    def needs_bandwidth(self) -> bool:
        return any(term.needs_bandwidth for term in self.terms)

    def with_default_bandwidth(self, bandwidth: Bandwidth) -> Kernel:
        return Sum(*(term.with_default_bandwidth(bandwidth) for term in self.terms))

    def tiles(self, x: Array, y: Array) -> Tiles:
        first, *others = (term.tiles(x, y) for term in self.terms)

        def tile(rows: slice, columns: slice) -> Array:
            total = first(rows, columns)
            for other in others:
                total += other(rows, columns)
            total *= 1 / len(self.terms)
            return total

        return tile

    def on_line(self, x: Array, y: Array) -> Array:
        return np.stack([term.on_line(x, y) for term in self.terms]).mean(axis=0)

    def __repr__(self) -> str:
        runs = [(text, len(list(run))) for text, run in groupby(map(repr, self.terms))]
        return " + ".join(text if count == 1 else f"{count} × {text}" for text, count in runs)


@dataclass(frozen=True, repr=False)
class Custom(Kernel):
    """A user's kernel: `function(x, y)` maps (n, d) and (m, d) arrays to the (n, m) matrix.

    It must be symmetric and positive definite, and bounded if the fit is to be robust.
    """

    function: Callable[[Array, Array], Array]

    def tiles(self, x: Array, y: Array) -> Tiles:
        xp = namespace(x)

        def tile(rows: slice, columns: slice) -> Array:
            a, b = x[rows].copy(), y[columns].copy()
            try:
                values = xp.array(self.function(a, b), dtype=float)
            except TypeError as error:
                if on_gpu(a):
                    error.add_note("On a GPU, the kernel function must also take CuPy arrays.")
                raise
            if values.shape != (len(a), len(b)):
                raise ValueError(
                    f"The kernel function returned shape {values.shape} for points of shapes "
                    f"{a.shape} and {b.shape}; it must return the {len(a), len(b)} matrix."
                )
            if not xp.isfinite(values).all():
                raise ValueError("The kernel function returned NaN or infinite values.")
            return values

        return tile

    def __repr__(self) -> str:
        return f"Custom({getattr(self.function, '__name__', 'function')})"


BY_NAME: dict[str, Any] = {
    "gaussian": Gaussian,
    "laplace": Laplace,
    "cauchy": Cauchy,
    "inverse": Inverse,
}


def is_built_in(kernel: Kernel) -> bool:
    """Whether the kernel is free of a user's code."""
    return all(type(part) in BY_NAME.values() for part in kernel.parts)


def as_kernel(kernel: Any) -> Kernel:
    """A kernel from a name, a kernel object or a function of two point sets."""
    if kernel is None:
        return Gaussian()
    if isinstance(kernel, Kernel):
        return kernel
    if isinstance(kernel, str):
        check_choice("kernel", kernel.lower(), BY_NAME)
        return BY_NAME[kernel.lower()]()
    if callable(kernel) and not isinstance(kernel, type):
        return Custom(kernel)
    raise TypeError(
        f"kernel must be one of {', '.join(map(repr, BY_NAME))}, or an object such as "
        f"mmdapps.kernels.Gaussian(1.0), not {kernel!r}."
    )
