"""Predictions from tables, in SQL: TabPFN as an extension of Apache DataFusion."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa

from . import _native
from ._native import Error, __version__

__all__ = ["ArrowStream", "Error", "Session", "__version__"]


class ArrowStream(Protocol):
    """A table that Arrow can read, such as one of pandas, Polars or PyArrow."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class Session:
    """Tables, models and settings. Several threads may use one session."""

    def __init__(
        self, *, threads: int | None = None, memory_limit: int | str | None = None
    ) -> None:
        """Open a session.

        `threads` holds for the whole process, and is by default one for each core. `memory_limit`
        is for queries and models, in bytes or such as "4g".
        """
        limit = None if memory_limit is None else str(memory_limit)
        self._session = _native.Session(threads, limit)

    def register(self, name: str, source: ArrowStream | str | os.PathLike[str]) -> None:
        """Give a table, or the path or URL of files, a name in SQL. It replaces any earlier one."""
        if isinstance(source, str | os.PathLike):
            self._session.register_files(name, _location(os.fspath(source)))
        else:
            self._session.register_table(name, _table(source))

    def sql(self, text: str, parameters: Mapping[str, Any] | Sequence[Any] = ()) -> pa.Table:
        """Run statements, and return the rows of the last.

        A mapping gives the values of `$name`, and a sequence those of `$1`, `$2` and so on.
        """
        named = parameters.items() if isinstance(parameters, Mapping) else enumerate(parameters, 1)
        row = pa.record_batch({str(name): _value(value) for name, value in named})
        return self._session.sql(text, row)


def _value(value: Any) -> pa.Array:
    # PyArrow would take a pandas Timestamp for a datetime, which has no nanoseconds.
    finer = getattr(value, "nanosecond", 0) > 0
    return pa.array([value], pa.timestamp("ns", value.tzinfo) if finer else None, from_pandas=True)


def _location(source: str) -> str:
    if "://" in source:
        return source
    if not source:
        raise ValueError("the path is empty")
    path = Path(os.path.abspath(os.path.expanduser(source)))
    if not path.exists():
        return str(path)
    # As a URL, its brackets and stars are no pattern.
    return path.as_uri() + ("/" if path.is_dir() else "")


def _table(source: ArrowStream) -> pa.Table:
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(source, pandas.DataFrame):
        # An unnamed index only tells where rows once stood, and must not become a feature.
        named = [name for name in source.index.names if name is not None and name not in source]
        frame = source.reset_index(named) if named else source
        table = pa.Table.from_pandas(frame, preserve_index=False)
    elif hasattr(source, "__arrow_c_stream__"):
        table = pa.RecordBatchReader.from_stream(source).read_all()
    else:
        raise TypeError(
            f"cannot register a {type(source).__name__}; give a pandas or Polars DataFrame "
            "(collect a lazy one first), a PyArrow table or a path"
        )
    # What pandas noted of these columns would be wrong for a query's.
    return table.replace_schema_metadata()
