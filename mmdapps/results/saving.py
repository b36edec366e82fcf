"""The saved form of a fit: strict JSON with a format version. See docs/saved-fits.md."""

import json
import math
import os
import re
import uuid
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, TextIO

import numpy as np
lazy import pandas as pd

from mmdapps.core import kernels
from mmdapps.core.bounds import Scatter
from mmdapps.core.covariance import Timeline
from mmdapps.core.parameters import Constraints, Parameter
from mmdapps.core.problem import Estimate, Rows, Settings, Uncertainty
from mmdapps.core.whitened import Whitened
from mmdapps.tables import Labels

FORMAT, VERSION = "mmdapps-fit", 2
LARGEST_SAVED_COVARIANCE = 500  # parameters

Document = dict[str, Any]


def write(path: str | os.PathLike[str] | TextIO, document: Document) -> None:
    """Write the fit to an open text file, or to a path whole or not at all."""
    text = json.dumps(_plain({"format": FORMAT, "version": VERSION, **document}), allow_nan=False)
    text = f'{text[:-1]}, "checksum": {_checksum(text)}}}\n'
    if hasattr(path, "write"):
        path.write(text)
    else:
        write_whole({Path(path): text.encode()})


def _checksum(text: str) -> int:
    return zlib.crc32(re.sub(r"\.0\b", "", text).encode())  # JSON tools turn 1.0 into 1


def is_intact(document: Document) -> bool:
    """Whether it is as it was written, apart from the spacing and the encoding."""
    content = {key: value for key, value in document.items() if key != "checksum"}
    return _checksum(json.dumps(content)) == document.get("checksum")


def is_stream(path: Path, descriptors: tuple[int, ...] = (1, 2)) -> bool:
    """Whether it is what one of these streams is connected to, as /dev/stdout is."""
    with suppress(OSError):
        return any(os.path.samestat(path.stat(), os.fstat(number)) for number in descriptors)
    return False


def _replaceable(path: Path) -> bool:
    return not path.exists() or (path.is_file() and not is_stream(path))


def check_destination(path: Path) -> None:
    target = Path(os.path.realpath(path))
    if path.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder. Name a file.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    if target.is_symlink():
        raise OSError(f"Cannot write {path}: it is a link that leads back to itself.")
    # A rename would get round a file's own permissions.
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(f"Cannot write {path}: it is read-only.")
    if _replaceable(path) and not os.access(target.parent, os.W_OK):
        raise PermissionError(f"Cannot write {path}: the folder {target.parent} is read-only.")


def write_whole(contents: Mapping[Path, bytes]) -> None:
    """No file is replaced until all are on disk. Links and permissions are kept."""
    drafts = {}
    for path in contents:
        check_destination(path)
    try:
        for path, content in contents.items():
            if not _replaceable(path):
                with path.open("ab") as stream:
                    stream.write(content)
                continue
            target = path.resolve()
            drafts[target] = draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
            draft.touch(0o600 if target.exists() else 0o666)
            with draft.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                draft.chmod(target.stat().st_mode)
        for path, draft in drafts.items():
            draft.replace(path)
    except OSError as error:  # named after the user's file, and not the draft
        raise type(error)(error.errno, error.strerror, str(path)) from None
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


def read(path: str | os.PathLike[str]) -> Document:
    try:
        document = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not a saved fit: it is not whole JSON ({error}).") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f"{path} is not a saved fit: it was not written by fit.save().")
    if document.get("version") not in range(1, VERSION + 1):
        raise ValueError(
            f"{path} has format version {document.get('version')!r}, and this release reads "
            f"versions 1 to {VERSION}. Upgrade mmdapps."
        )
    return document


def _plain(value: Any) -> Any:
    """`value` in JSON's types. Numbers that JSON lacks become "nan", "inf" and "-inf"."""
    if isinstance(value, np.ndarray | np.generic):
        array: Any = value
        finite = array.dtype.kind in "biuf" and np.isfinite(array).all()
        return array.tolist() if finite else _plain(array.tolist())
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    return value if value is None or isinstance(value, int | str) else str(value)


def floats(stored: Any) -> Any:
    return np.array(stored, dtype=float)


def _label(stored: Any) -> Any:
    return tuple(map(_label, stored)) if isinstance(stored, list) else stored


def _absent_kernel(x: Any, y: Any) -> Any:
    raise ValueError(
        "This fit used your own kernel. Pass it again: mmdapps.load(path, kernel=...)."
    )


def dump_kernel(kernel: kernels.Kernel) -> Any:
    """None stands for a kernel that has a user's code in it."""
    if isinstance(kernel, Whitened):
        return vars(kernel) | {"inner": dump_kernel(kernel.inner)}
    if all(isinstance(part, Whitened) for part in kernel.parts):
        return {"sum": list(map(dump_kernel, kernel.parts))}
    if not kernels.is_built_in(kernel):
        return None
    names = {kind: name for name, kind in kernels.BY_NAME.items()}
    return [{"name": names[type(part)], **_dump_radial(part)} for part in kernel.parts]


def _dump_radial(kernel: Any) -> Document:
    """A whole bandwidth, such as a regression's default of 3, is written as its repr shows it."""
    width = kernel.bandwidth
    is_whole = isinstance(width, float) and width.is_integer() and width < 2**53
    return {"bandwidth": int(width) if is_whole else width, "norm": kernel.norm}


def redact_kernel(kernel: kernels.Kernel) -> kernels.Kernel:
    """The same function without its centres, which can be medians of the data."""
    parts = [
        replace(part, centre=np.zeros_like(part.centre)) if isinstance(part, Whitened) else part
        for part in kernel.parts
    ]
    return kernels.Sum(*parts) if len(parts) > 1 else parts[0]


def restore_kernel(stored: Any, supplied: Any) -> kernels.Kernel:
    if isinstance(stored, dict) and "sum" in stored:
        return kernels.Sum(*(restore_kernel(part, supplied) for part in stored["sum"]))
    if isinstance(stored, dict):
        inner = restore_kernel(stored["inner"], supplied)
        centre, matrix = floats(stored["centre"]), floats(stored["matrix"])
        return Whitened(inner, centre, matrix, stored.get("weight", 1.0))
    if stored is None:
        return kernels.as_kernel(_absent_kernel if supplied is None else supplied)
    parts = [kernels.BY_NAME[part["name"]](part["bandwidth"], part["norm"]) for part in stored]
    return parts[0] if len(parts) == 1 else kernels.Sum(*parts)


def restore_parameter(stored: Document) -> Parameter:
    search = stored["search"] and (float(stored["search"][0]), float(stored["search"][1]))
    ends: Document = {"low": float(stored["low"]), "high": float(stored["high"]), "search": search}
    return Parameter(**(stored | ends))


def dump_estimate(estimate: Estimate, uncertainty: Uncertainty) -> Document:
    small = len(estimate.values) <= LARGEST_SAVED_COVARIANCE
    return {
        "parameters": [asdict(parameter) for parameter in estimate.parameters],
        "values": estimate.values,
        "errors": uncertainty.errors,
        "covariance": uncertainty.matrix() if small else None,
        "degrees_of_freedom": uncertainty.degrees_of_freedom,
        "error_method": uncertainty.method,
        "distance": estimate.distance,
        "kernel": dump_kernel(estimate.kernel),
        "squared_mmd": estimate.squared_mmd,
        "contamination": estimate.contamination,
        "nobs": estimate.nobs,
        "failures": estimate.failures,
    }


def restore_estimate(document: Document, kernel: Any) -> Estimate:
    stored, data = document["estimate"], document.get("data")
    tail = floats(data["tail_probability"] if data else [])
    count = len(stored["parameters"])
    covariance, scatter = stored["covariance"], document.get("scatter")
    return Estimate(
        parameters=tuple(map(restore_parameter, stored["parameters"])),
        values=floats(stored["values"]).reshape(count),
        uncertainty=Uncertainty(
            floats(stored["errors"]).reshape(count),
            None if covariance is None else floats(covariance).reshape(count, count),
            float(stored["degrees_of_freedom"]),
            stored.get("error_method", ""),
        ),
        kernel=restore_kernel(stored["kernel"], kernel),
        squared_mmd=float(stored["squared_mmd"]),
        contamination=float(stored["contamination"]),
        nobs=int(stored["nobs"]),
        tail_probability=tail,
        flagged=np.isin(np.arange(len(tail)), data["flagged"] if data else []),
        failures=tuple(stored["failures"]),
        distance=stored.get("distance", "mmd"),
        saved_scatter=Scatter(**scatter) if isinstance(scatter, dict) else scatter,
    )


def dump_labels(labels: Labels) -> Document:
    return {name: value for name, value in vars(labels).items() if name != "index"}


def restore_labels(document: Document) -> Labels:
    stored, data = document["labels"], document.get("data")
    labels = Labels(**{**stored, "columns": _label(stored["columns"])})
    return replace(labels, index=restore_index(data["index"])) if data else labels


def dump_index(index: Any) -> Document | None:
    if index is None:
        return None
    if isinstance(index, pd.MultiIndex):  # level by level, so that dates come back as dates
        return {"levels": [dump_index(index.get_level_values(i)) for i in range(index.nlevels)]}
    timed = isinstance(index, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex)
    typed = timed or (index.dtype == float and index.hasnans)  # NaN is written as text
    return {
        "values": (index.astype("int64") if timed else index).tolist(),
        "time": str(index.dtype) if typed else "date" if index.inferred_type == "date" else None,
        "names": list(index.names),
    }


def restore_index(stored: Document | None) -> Any:
    if stored is None:
        return None
    # Format 1 also has a MultiIndex as the bare list of its levels, or as tuples with many names.
    if levels := stored if isinstance(stored, list) else stored.get("levels"):
        return pd.MultiIndex.from_arrays([restore_index(level) for level in levels])
    index: Any = pd.Index(list(_label(stored["values"])), tupleize_cols=len(stored["names"]) > 1)
    if stored["time"] == "date":
        index = pd.Index(pd.to_datetime(index).date)
    elif stored["time"]:
        dtype: Any = pd.api.types.pandas_dtype(stored["time"])
        if isinstance(dtype, pd.PeriodDtype):
            index = pd.PeriodIndex.from_ordinals(index, freq=dtype.freq)
        else:
            index = index.astype(dtype)
    return index.set_names(list(_label(stored["names"])))


def dump_data(rows: Rows, settings: Settings, estimate: Estimate, labels: Labels) -> Document:
    return {
        "values": rows.values,
        "weights": rows.weights,
        "time_order": rows.timeline and rows.timeline.order,
        "index": dump_index(labels.index),
        "tail_probability": estimate.tail_probability,
        "flagged": np.flatnonzero(estimate.flagged),
        "robust": settings.robust,
        "optimizer": settings.optimizer,
        "constraints": asdict(settings.constraints),
        "seed": settings.seed,
    }


def restore_data(data: Document, estimate: Estimate) -> tuple[Rows, Settings]:
    timeline = None if data["time_order"] is None else Timeline(np.array(data["time_order"]))
    constraints = Constraints(**data["constraints"])
    return (
        Rows(np.asfortranarray(floats(data["values"])), floats(data["weights"]), timeline),
        Settings(estimate.kernel, data["robust"], data["optimizer"], constraints, data["seed"]),
    )
