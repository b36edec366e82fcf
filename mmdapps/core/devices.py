"""Where the heavy work runs. A public call chooses the device, and the core asks for it here.

Arrays reach the GPU through `to_device` and `kept`, which do nothing on the CPU. From there on,
code follows its arguments: NumPy's functions hand CuPy arrays over to CuPy.
"""

import functools
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from mmdapps.core.arrays import Array, on_gpu, to_host
from mmdapps.core.checks import check_choice

EXTRAS = (
    'In a clone of mmdapps, run pip install ".[cuda12]" or ".[cuda13]", after the CUDA version '
    'that nvidia-smi shows. Or pass device="cpu".'
)


@dataclass(frozen=True)
class Device:
    gpu: bool = False
    single: bool = False  # kernel values are in single precision, though never their sums


CPU = Device()
# With the copies that `kept` has made, by the identity of the host's array.
_CHOSEN: ContextVar[tuple[Device, dict[int, Any]]] = ContextVar("device")


def current_device() -> Device:
    return _CHOSEN.get((CPU,))[0]


def require_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise ValueError(f'device="cuda" needs CuPy, which is not installed. {EXTRAS}') from error
    if not cupy.cuda.is_available():
        raise ValueError(
            f'device="cuda" needs an NVIDIA GPU and its driver, and CuPy finds none. {EXTRAS}'
        )
    return cupy


@contextmanager
def using(device: Device) -> Iterator[None]:
    """Work on `device`. Nothing is left on a GPU afterwards."""
    if device == current_device():
        yield
        return
    if device.gpu:
        require_cupy()
    copies: dict[int, Any] = {}
    token = _CHOSEN.set((device, copies))
    try:
        yield
    finally:
        _CHOSEN.reset(token)
        copies.clear()


def to_device(array: Array) -> Array:
    return require_cupy().asarray(array) if current_device().gpu else array


def kept(array: Any) -> Any:
    """`to_device`, but copied only once in the life of an array that never changes."""
    if not (current_device().gpu and isinstance(array, np.ndarray)):
        return array
    copies, key = _CHOSEN.get()[1], id(array)
    if key not in copies:
        copies[key] = to_device(array), weakref.ref(array, lambda _: copies.pop(key, None))
    return copies[key][0]


def kept_beside(other: Array, array: Any) -> Any:
    """`kept`, if `other` is on the GPU."""
    return kept(array) if on_gpu(other) else array


def check_cpu(what: str) -> None:
    if current_device().gpu:
        raise ValueError(f'{what}, so it cannot run on a GPU. Pass device="cpu".')


def takes_device[Function: Callable[..., Any]](function: Function) -> Function:
    """Run a public function where its `device` and `dtype` say, or where its arrays are.

    CuPy arguments are checked and labelled on the host, like any others.
    """

    @functools.wraps(function)
    def placed(*args: Any, **keywords: Any) -> Any:
        name, dtype, outer = keywords.get("device"), keywords.get("dtype"), current_device()
        if name is not None:
            check_choice("device", name, ["cpu", "cuda"])
        if dtype is not None:
            dtype = getattr(dtype, "__name__", str(dtype))
            check_choice("dtype", dtype, ["float64", "float32"])
        gpu = name == "cuda" if name else outer.gpu or any(map(on_gpu, [*args, *keywords.values()]))
        with using(Device(gpu, gpu and (dtype == "float32" if dtype else outer.single))):
            return function(*map(to_host, args), **{k: to_host(v) for k, v in keywords.items()})

    return cast(Function, placed)
