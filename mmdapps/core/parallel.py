"""Many independent tasks through joblib, with a progress bar on long work."""

import gc
import multiprocessing
import sys
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from functools import cache, partial
from typing import Any

import numpy as np
lazy import joblib
lazy from joblib import parallel_config
lazy from joblib.parallel import (
    LokyBackend,
    Parallel,
    ThreadingBackend,
    delayed,
    get_active_backend,
)
lazy from rich.console import Console
lazy from rich.progress import track
lazy from threadpoolctl import OpenBLASController, ThreadpoolController

from mmdapps.core.arrays import chunks
from mmdapps.core.devices import Device, current_device, using
from mmdapps.core.lazy_imports import enable_lazy_import_pickling
lazy from mmdapps.core.process_pool import PrivateLokyBackend

QUIET_SECONDS = 2.0
WORTH_WORKERS = 4.0  # seconds; starting processes takes about one
TRIAL_SECONDS = 0.2


@cache
def _thread_pools(with_scipy: bool) -> Any:
    """A controller knows the libraries loaded so far, and SciPy brings a BLAS of its own."""
    return ThreadpoolController()


class _BlasLimit:
    """Counts its users, so that fits in several threads leave the setting as they found it."""

    def __init__(self) -> None:
        self.lock, self.users = threading.Lock(), 0

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self.lock:
            if not self.users:
                pools = _thread_pools("scipy.special" in sys.modules)
                self.limit = pools.limit(limits=1, user_api="blas")
                # Only the controlling thread can restore the limit, and another may finish last.
                OpenBLASController.clear_controlling_thread()
            self.users += 1
        try:
            yield
        finally:
            with self.lock:
                self.users -= 1
                if not self.users:
                    self.limit.restore_original_limits()
                    OpenBLASController.clear_controlling_thread()


# Small products are faster on one thread, and then round alike on machines of any size.
single_threaded_blas = _BlasLimit()


def _configured() -> tuple[Any, int | None]:
    """The back end and n_jobs of `joblib.parallel_config`. A worker has neither."""
    backend, n_jobs = get_active_backend()
    dask = sys.modules.get("distributed.utils")
    nested = backend.nesting_level or (dask and hasattr(dask.thread_state, "execution_state"))
    return (None, 1) if nested else (backend, n_jobs)


def worker_count(n_jobs: int | None) -> int:
    """Threads for this process: one in a worker, and never as many as a whole cluster has."""
    backend, configured = _configured()
    if backend is None:
        return 1
    return ThreadingBackend().effective_n_jobs(configured if n_jobs is None else n_jobs)


def workers_for(
    n_jobs: int | None, seconds: float, trial: Callable[[], Any] | None = None
) -> int | None:
    """All cores for work of more than a few `seconds`, unless the user has said how many.

    A user's model needs a `trial`, which the workers must repeat exactly.
    """
    # Processes would share the one GPU. A pool's child has siblings, and if forked it would hang.
    alone = not current_device().gpu and multiprocessing.parent_process() is None
    if not (seconds > WORTH_WORKERS and alone and n_jobs is None and _configured()[1] is None):
        return n_jobs
    return -1 if trial is None or _workers_give(trial, trial()) else 1


def _workers_give(trial: Callable[[], Any], expected: Any) -> bool:
    """Not if the model cannot reach them, or reads a module's variable that was changed here."""
    with suppress(Exception):
        found = _on_workers(lambda _: joblib.hash(trial()), range(worker_count(-1)), -1, False)
        return worker_count(-1) > 1 and set(found) == {joblib.hash(expected)}
    return False


def reuse_freed_memory() -> None:
    """Having freed a large block, glibc keeps smaller ones, which saves a page fault an array."""
    np.empty(30 << 20, np.uint8)


_new_process = threading.Event()
_warned: dict[Any, Any] = {}


def _prepare_process() -> None:
    gc.set_threshold(100_000)  # collections take a fifth of the time of importing
    reuse_freed_memory()
    _new_process.set()


def _alone[Item, Outcome](
    device: Device, errors: dict[str, Any], task: Callable[[Item], Outcome], items: Sequence[Item]
) -> tuple[list[Outcome], list[Any]]:
    """On one thread, since the other cores have tasks of their own. With the task's warnings."""
    main = threading.current_thread() is threading.main_thread()  # no other may catch warnings
    with (
        parallel_config("sequential", nesting_level=1),
        single_threaded_blas(),
        using(device),
        np.errstate(**errors),
        warnings.catch_warnings(record=True, action="default") if main else nullcontext() as caught,
    ):
        outcomes = [task(item) for item in items]
    if _new_process.is_set():  # or else loky's collections walk every library once a second
        _new_process.clear()
        gc.freeze()
    return outcomes, [(str(w.message), w.category, w.filename, w.lineno) for w in caught or ()]


def _on_workers[Item, Outcome](
    task: Callable[[Item], Outcome], items: Sequence[Item], n_jobs: int, warn: bool = True
) -> Generator[Outcome]:
    enable_lazy_import_pickling()
    backend, options = _configured()[0], {}
    sent = partial(_alone, current_device(), dict(np.geterr()), task)
    dask = sys.modules.get("joblib._dask")
    if dask and isinstance(backend, dask.DaskDistributedBackend):
        from mmdapps.core.cluster import Cluster

        backend = Cluster(backend, sent)
    elif isinstance(backend, LokyBackend):
        # Large arrays reach the workers as one shared file. Copy-on-write keeps them writable.
        options = {"mmap_mode": "c", "initializer": _prepare_process} | backend.backend_kwargs
        backend = PrivateLokyBackend(backend)
    kind = "generator" if backend.supports_return_generator else "list"
    # joblib spends a quarter of a millisecond on each item, and a replicate may take only two.
    size = min(1 + len(items) // (64 * backend.effective_n_jobs(n_jobs)), 16)
    calls = (delayed(sent)(items[part]) for part in chunks(len(items), size))
    for outcomes, caught in Parallel(n_jobs, backend, kind, **options)(calls):
        for message, category, filename, line in caught if warn else ():
            warnings.warn_explicit(message, category, filename, line, registry=_warned)
        yield from outcomes


def _here_unless_long[Item, Outcome](
    task: Callable[[Item], Outcome], items: Sequence[Item]
) -> Generator[Outcome]:
    """Start in this process, and give the rest to all cores if it is worth their start-up."""
    done, seconds = 0, 0.0
    for done, item in enumerate(items, start=1):
        began = time.perf_counter()
        outcome = task(item)
        seconds += (time.perf_counter() - began) * (done > 1)  # the first may compile
        yield outcome
        left = len(items) - done
        if left > 2 and seconds > TRIAL_SECONDS and workers_for(None, seconds / (done - 1) * left):
            if _workers_give(partial(task, item), outcome):
                with suppress(Exception):  # nobody asked for workers: a real error comes again here
                    for outcome in _on_workers(task, items[done:], -1):
                        done += 1
                        yield outcome
            break
    yield from map(task, items[done:])


def _outcomes[Item, Outcome](
    task: Callable[[Item], Outcome], items: Sequence[Item], n_jobs: int | None
) -> Generator[Outcome]:
    backend, configured = _configured()
    n_jobs = configured if n_jobs is None else n_jobs
    if backend is None or n_jobs == 1:
        return (task(item) for item in items)
    if n_jobs is None and backend.default_n_jobs == 1:
        return _here_unless_long(task, items)
    return _on_workers(task, items, backend.default_n_jobs if n_jobs is None else n_jobs)


def run_tasks[Item, Outcome](
    task: Callable[[Item], Outcome],
    items: Sequence[Item],
    label: str,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Iterator[Outcome]:
    """task(item) for each item, in order. `progress=None` shows a bar only to a waiting person.

    With `n_jobs=1` the tasks run in this thread under any back end, so they may share state.
    """
    if not hasattr(sys.stderr, "isatty") or getattr(sys.stderr, "closed", False):
        progress = False  # sys.stderr is None under pythonw
    watched = progress is None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    began = time.monotonic()
    with closing(_outcomes(task, items, n_jobs)) as outcomes:
        for done, outcome in enumerate(outcomes, start=1):
            yield outcome
            if progress or (watched and time.monotonic() - began > QUIET_SECONDS):
                console = Console(stderr=True)
                yield from track(outcomes, label, len(items) - done, console=console)
