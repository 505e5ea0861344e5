"""`rienda.Sandbox`: two ready tools that run a model's code under bubblewrap."""

import os
import tempfile
from pathlib import Path
from typing import Self

from rienda.sdk import workers
from rienda.sdk.tool import tool
from rienda.tools.bubblewrap import Caps, Finished, confined

STOPPING_MS = 2000  # the sandbox's own stop comes first, since it can report the output so far


class Sandbox:
    """Files in `folder` last from call to call. Without one, a temporary folder lasts until `close`."""

    def __init__(
        self,
        folder: str | os.PathLike[str] | None = None,
        *,
        timeout_ms: int = 30_000,
        memory_mb: int = 1024,
        disk_mb: int = 1024,
        output_bytes: int = 65_536,
        processes: int = 128,
    ) -> None:
        caps = Caps(timeout_ms, memory_mb, disk_mb, output_bytes, processes)
        for name, cap in vars(caps).items():
            if not isinstance(cap, int) or cap < 1:
                raise ValueError(f"A sandbox's {name} must be a whole number, from 1.")
        temporary = self._temporary = None if folder else tempfile.TemporaryDirectory(prefix="rienda-sandbox-")
        self.folder = Path(temporary.name if temporary else folder or "").resolve()
        self.folder.mkdir(parents=True, exist_ok=True)
        contract = tool(timeout_ms=timeout_ms + STOPPING_MS, max_attempts=1, side_effects=False)

        def run_command(command: str) -> Finished:
            """Run a shell command. There is no network, and only the current folder can be written to."""
            return confined(["sh", "-c", command], "", self.folder, caps, workers.is_abandoned)

        def run_python(code: str) -> Finished:
            """Run Python code, and get what it prints. No network; only the current folder can be written to."""
            return confined(["python", "-"], code, self.folder, caps, workers.is_abandoned)

        self.run_command, self.run_python = contract(run_command), contract(run_python)

    def close(self) -> None:
        if self._temporary:
            self._temporary.cleanup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
