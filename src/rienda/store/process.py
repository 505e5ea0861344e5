"""Tells whether the process that wrote a row is still there."""

from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from rienda.core.hashing import new_id

if TYPE_CHECKING:
    from rienda.services import Services


class Process:
    """Holds a lock while its services are open. The system lets go of it when the process dies, however it dies."""

    def __init__(self, services: "Services") -> None:
        self._folder, self.id = services.folder / "processes", new_id("process")
        self._alive = self._lock_of(self.id)
        self._alive.acquire()
        services.closing.callback(self._close)

    def _lock_of(self, process: str) -> FileLock:
        return FileLock(self._folder / process, timeout=0, thread_local=False)

    def _close(self) -> None:
        self._alive.release()
        (self._folder / self.id).unlink(missing_ok=True)

    def has_died(self, process: str) -> bool:
        try:
            with self._lock_of(process):
                (self._folder / process).unlink(missing_ok=True)
        except Timeout:
            return False
        return True
