"""A joblib back end on loky processes that the caller's own joblib calls do not share.

loky keeps one executor per process. A call with other arguments shuts it down under a lock that a
running `Parallel(return_as="generator")` needs, so both would wait forever.
"""

import os
import threading
from collections import Counter
from typing import Any

from joblib._memmapping_reducer import TemporaryResourcesManager, get_memmapping_reducers
from joblib.executor import MemmappingExecutor
from joblib.parallel import LokyBackend

IDLE_TIMEOUT_SECONDS = 300  # joblib's default


class _ExecutorRegistry:
    """Executors by their arguments. One that is in use is never shut down or resized."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.executors: dict[str, Any] = {}
        self.user_counts = Counter[Any]()

    def acquire(self, worker_count: int, options: dict[str, Any]) -> Any:
        key = repr((worker_count, options))
        with self.lock:
            for other_key, executor in list(self.executors.items()):
                is_dead = executor._flags.broken or executor._flags.shutdown
                if is_dead or (other_key != key and not self.user_counts[executor]):
                    self.executors.pop(other_key).shutdown(wait=False)
            if key not in self.executors:
                self.executors[key] = _create_executor(worker_count, **options)
            self.user_counts[self.executors[key]] += 1
            return self.executors[key]

    def release(self, executor: Any, abort: bool = False) -> None:
        """With `abort`, kill the workers unless another thread is using them."""
        with self.lock:
            self.user_counts -= Counter([executor])
            if abort and not self.user_counts[executor]:
                executor.terminate(kill_workers=True)


def _create_executor(
    worker_count: int,
    env: dict[str, str],
    initializer: Any = None,
    initargs: tuple[Any, ...] = (),
    idle_worker_timeout: float = IDLE_TIMEOUT_SECONDS,
    temp_folder: str | None = None,
    **memmapping_options: Any,
) -> Any:
    resources = TemporaryResourcesManager(temp_folder)
    job_reducers, result_reducers = get_memmapping_reducers(
        unlink_on_gc_collect=True,
        temp_folder_resolver=resources.resolve_temp_folder_name,
        **memmapping_options,
    )
    executor = MemmappingExecutor(
        threading.RLock(),
        max_workers=worker_count,
        timeout=idle_worker_timeout,
        job_reducers=job_reducers,
        result_reducers=result_reducers,
        initializer=initializer,
        initargs=initargs,
        env=env,
    )
    executor._temp_folder_manager = resources
    return executor


_registries: dict[int, _ExecutorRegistry] = {}  # by process id: a fork inherits dead executors


class PrivateLokyBackend(LokyBackend):
    """Serves one call of `Parallel`, with the settings of the configured loky back end."""

    _workers: Any = None

    def __init__(self, configured: LokyBackend) -> None:
        super().__init__(nesting_level=0, inner_max_num_threads=configured.inner_max_num_threads)
        self.registry = _registries.setdefault(os.getpid(), _ExecutorRegistry())

    def configure(self, n_jobs: int = 1, parallel: Any = None, **options: Any) -> int:
        if (worker_count := self.effective_n_jobs(n_jobs)) == 1:
            return super().configure(1, parallel)  # raises joblib's fallback to this process
        options["env"] = self._prepare_worker_env(worker_count)
        for name in "prefer", "require":  # they have already selected this back end
            options.pop(name, None)
        self.parallel, self._workers = parallel, self.registry.acquire(worker_count, options)
        self._workers._temp_folder_manager.register_new_context(parallel._id)
        return worker_count

    def terminate(self) -> None:
        if (executor := self._workers) is not None:
            super().terminate()
            self.registry.release(executor)

    def abort_everything(self, ensure_ready: bool = True) -> None:
        executor, self._workers = self._workers, None
        self.registry.release(executor, abort=True)
