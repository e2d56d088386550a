"""Noting which arguments a `.resource` hook reads. Its record cannot vouch for those, as it may echo them."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from pydantic import BaseModel

_read_from: dict[int, list[Any]] = {}  # by the id of each model that is being watched


@contextmanager
def watched(args: Any) -> Iterator[tuple[Any, list[Any]]]:
    """The arguments to give the hook, and a list that gains each value that is read from them."""
    read: list[Any] = []
    if not isinstance(args, BaseModel):
        yield _WatchedDict(args, read), read
        return
    model = type(args)
    _read_from[id(args)] = read
    object.__setattr__(args, "__class__", _watched_model(model))
    try:
        yield args, read
    finally:
        object.__setattr__(args, "__class__", model)
        del _read_from[id(args)]


@cache
def _watched_model(model: type[BaseModel]) -> type:
    fields = {*model.model_fields, "__dict__"}  # whatever dumps, copies or prints a model reads the last

    def read(self: BaseModel, name: str) -> Any:
        value = object.__getattribute__(self, name)
        if name in fields:
            _read_from.get(id(self), []).append(value)
        return model if name == "__class__" else value

    body = {"__getattribute__": read, "__module__": model.__module__, "__slots__": ()}
    return type(model.__name__, (model,), body)


class _WatchedDict(dict[str, Any]):
    """An imported tool's arguments, which only a contract file's references read."""

    def __init__(self, args: dict[str, Any], read: list[Any]) -> None:
        super().__init__(args)
        self._read = read

    def __getitem__(self, name: str) -> Any:
        self._read.append(value := super().__getitem__(name))
        return value

    def items(self) -> Any:
        self._read.extend(self.values())  # `${args}` passes them all on
        return super().items()
