"""Names bound by `lazy import`, which stay proxies in a module's globals until their first use."""

import copyreg
import operator
import types
from typing import Any


def resolve_lazy_import(value: Any) -> Any:
    """Return the target of `value` if it is a proxy, and otherwise `value` itself."""
    return value.resolve() if type(value).__name__ == "lazy_import" else value


def enable_lazy_import_pickling() -> None:
    """Pickle a proxy as its target. cloudpickle meets proxies among a function's globals."""
    copyreg.pickle(types.LazyImportType, lambda proxy: (operator.getitem, ([proxy.resolve()], 0)))
