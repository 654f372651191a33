"""Typed calls to another process of ours: the probe, or the analysis process.

A request is one line of JSON, {"call": NAME, ...arguments}, and its answer is a `Reply`.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast, get_type_hints

import msgspec

from runner.errors import DaisyError, InputError, NotInstalledError

T = TypeVar("T")
Send = Callable[[bytes, Any], object]
"""Sends a request, and returns its result once that is known to have the given type."""


class Reply(msgspec.Struct):
    result: object = None
    error: str | None = None
    bad_input: bool = False
    not_installed: bool = False


def proxy(interface: type[T], send: Send, prefix: str = "") -> T:
    """Return an object whose methods run in the other process. mypy checks each call against `interface`."""

    class Proxy:
        def __getattr__(self, name: str) -> object:
            if not hasattr(interface, name):  # An attribute that has methods of its own.
                return proxy(get_type_hints(interface)[name], send, f"{name}.")
            names, hints = signature(getattr(interface, name))

            def call(*arguments: object, **named: object) -> object:
                request = {"call": prefix + name, **dict(zip(names, arguments, strict=False)), **named}
                return send(msgspec.json.encode(request) + b"\n", hints["return"])

            return call

    return cast(T, Proxy())


@functools.cache
def signature(method: Callable[..., object]) -> tuple[list[str], dict[str, Any]]:
    """Return the names of a method's parameters after `self`, and their types."""
    return list(inspect.signature(method).parameters)[1:], get_type_hints(method)


def result_of(line: bytes | bytearray, kind: Any, max_error: int | None = None) -> object:
    """Return a reply's result, or raise its error. Raises MsgspecError if the reply has another type."""
    reply = msgspec.json.decode(line, type=Reply)
    if reply.error is not None:
        error = InputError if reply.bad_input else NotInstalledError if reply.not_installed else DaisyError
        raise error(reply.error[:max_error])
    return msgspec.convert(reply.result, kind)
