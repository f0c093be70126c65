"""Sharing one network between requests and slow work that nobody is waiting for."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

QUIET_SECONDS = 1.0  # a submit, the next image and its proposal follow each other more closely than this


class Turns:
    """A reentrant lock for requests, which background work holds only while there are none."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._requests: list[None] = []  # waiting or at work; a list, since += is not atomic
        self._last = 0.0

    def __enter__(self) -> None:
        self._requests.append(None)
        self._lock.acquire()

    def __exit__(self, *error: object) -> None:
        self._last = time.monotonic()
        self._requests.pop()
        self._lock.release()

    @contextmanager
    def in_background(self) -> Iterator[None]:
        """Hold the lock from the next quiet moment. Call `give_way` often inside."""
        self._acquire_when_quiet()
        try:
            yield
        finally:
            self._lock.release()

    def give_way(self) -> None:
        """Let any requests go first."""
        self._lock.release()
        self._acquire_when_quiet()

    def end(self) -> None:
        """Let background work take no more steps: a thread that is inside torch when Python exits aborts it."""
        self.__enter__()
        self._lock.release()

    def _acquire_when_quiet(self) -> None:
        while self._requests or time.monotonic() < self._last + QUIET_SECONDS:
            time.sleep(0.05)
        self._lock.acquire()
