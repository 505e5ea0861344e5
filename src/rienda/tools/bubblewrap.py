"""Runs one program under bubblewrap, within caps on time, memory, processes, disk and output."""

import os
import selectors
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from rienda.core.errors import SetupError

SCRATCH, PYTHON_HOME = "/scratch", "/opt/python"
NOBODY = "65534"
WATCH_EVERY_S = 0.05
MAX_FILES = 100_000
MB = 2**20

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc/alternatives", "/etc/ld.so.cache")
_STARTED = b"started\n"


@dataclass(frozen=True)
class Caps:
    timeout_ms: int
    memory_mb: int
    disk_mb: int
    output_bytes: int
    processes: int


@dataclass
class Finished:
    exit_code: int
    output: str  # standard output and error, as they were written
    truncated: bool = False


class CapExceeded(Exception):
    pass


def _python() -> Iterator[str]:
    """This interpreter and its libraries, away from their own path, which may be in a home folder."""
    home = Path(sys.base_prefix)
    yield from ("--ro-bind", str(Path(sys.executable).resolve()), f"{PYTHON_HOME}/bin/python")
    yield from ("--symlink", "python", f"{PYTHON_HOME}/bin/python3")
    for folder in {"lib", sys.platlibdir}:
        yield from ("--ro-bind-try", str(home / folder), f"{PYTHON_HOME}/{folder}")
    if home != Path("/usr"):
        yield from ("--setenv", "LD_LIBRARY_PATH", f"{PYTHON_HOME}/lib")


def _command(folder: Path, caps: Caps, program: Sequence[str]) -> list[str]:
    if not (bwrap := shutil.which("bwrap")):
        raise SetupError("The sandbox needs bubblewrap (`bwrap`) on PATH, and runs nothing without it")
    limits = f"ulimit -c 0 && ulimit -v {caps.memory_mb * 1024} && ulimit -f {caps.disk_mb * 2048}"
    return [
        bwrap,
        *("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"),
        *("--uid", NOBODY, "--gid", NOBODY),
        *("--die-with-parent", "--new-session", "--hostname", "sandbox", "--clearenv"),
        *("--setenv", "PATH", f"{PYTHON_HOME}/bin:/usr/local/bin:/usr/bin:/bin", "--setenv", "HOME", SCRATCH),
        *("--setenv", "LANG", "C.UTF-8", "--setenv", "PYTHONUNBUFFERED", "1"),
        *(word for path in _SYSTEM for word in ("--ro-bind-try", path, path)),
        *_python(),
        *("--bind", str(folder), SCRATCH, "--symlink", SCRATCH, "/tmp", "--chdir", SCRATCH),
        *("--proc", "/proc", "--dev", "/dev", "--remount-ro", "/proc", "--remount-ro", "/dev", "--remount-ro", "/"),
        *("/bin/sh", "-c", f'{limits} && echo started && exec "$@"', "sh", *program),
    ]


def _disk_used(folder: Path) -> float:
    used = count = 0
    for parent, folders, files in os.walk(folder):
        if (count := count + len(folders) + len(files)) > MAX_FILES:
            return float("inf")
        for name in files:
            with suppress(OSError):
                used += os.lstat(os.path.join(parent, name)).st_blocks * 512
    return used


def _over_cap(process: psutil.Process, caps: Caps) -> str:
    """The kernel's limits are for each process. These are for all of them together."""
    members, memory = process.children(recursive=True), 0
    if len(members) > caps.processes:
        return f"it started more than {caps.processes} processes"
    for member in members:
        with suppress(psutil.Error):
            usage = member.memory_info()
            memory += usage.rss - usage.shared
    return f"it used more than {caps.memory_mb} MB of memory" if memory > caps.memory_mb * MB else ""


def confined(program: Sequence[str], stdin: str, folder: Path, caps: Caps, given_up: Callable[[], bool]) -> Finished:
    command, output = _command(folder, caps, program), bytearray()
    with tempfile.TemporaryFile() as source:
        source.write(stdin.encode())
        source.seek(0)
        # bubblewrap is itself a process in the sandbox, whose environment could be read there.
        with subprocess.Popen(
            command, stdin=source, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env={}
        ) as process:
            try:
                _follow(process, output, folder, caps, given_up)
            finally:
                process.kill()  # and with it, everything in its namespace
    before, started, written = output.partition(_STARTED)
    if not started:
        raise SetupError(f"bubblewrap could not make a sandbox, so nothing was run: {before.decode(errors='replace')}")
    text = written[: caps.output_bytes].decode(errors="replace")
    return Finished(process.returncode, text, len(written) > caps.output_bytes)


def _follow(
    process: "subprocess.Popen[bytes]", output: bytearray, folder: Path, caps: Caps, given_up: Callable[[], bool]
) -> None:
    assert process.stdout
    watched, began = psutil.Process(process.pid), time.monotonic()
    look_at = weigh_at = began + WATCH_EVERY_S
    allowed_disk = max(caps.disk_mb * MB, _disk_used(folder))  # a full folder can still be cleaned up
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ)
        while True:
            if selector.select(WATCH_EVERY_S):
                if not (data := os.read(process.stdout.fileno(), 65_536)):  # bubblewrap holds it open until it ends
                    process.wait()
                    return
                output += data[: max(caps.output_bytes + 1024 - len(output), 0)]
            if (now := time.monotonic()) - began > caps.timeout_ms / 1000 or given_up():
                tail = output.partition(_STARTED)[2][-300:].decode(errors="replace")
                raise TimeoutError(f"it was stopped after {now - began:.1f} s. Its last output: {tail or 'none'}")
            if now >= look_at:
                look_at = now + WATCH_EVERY_S
                if excess := _over_cap(watched, caps):
                    raise CapExceeded(excess)
            if now >= weigh_at:
                if _disk_used(folder) > allowed_disk:
                    raise CapExceeded(f"its folder holds more than {caps.disk_mb} MB, or {MAX_FILES:,} files")
                weigh_at = now + WATCH_EVERY_S + 10 * (time.monotonic() - now)
