"""Work that may hang, done in a thread that cannot keep the process alive."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def in_background(work: Callable[[], T], then: Callable[[], object] = lambda: None) -> "Future[T]":
    """`then` is called in the same thread, once the future is done."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)
        then()

    threading.Thread(target=run, daemon=True).start()
    return future
