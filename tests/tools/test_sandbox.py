import shutil
import socket

import psutil
import pytest

import rienda
from tests.support import eventually, missing


@pytest.fixture
def sandbox(tmp_path):
    if not shutil.which("bwrap"):
        missing("bubblewrap is not installed")
    return lambda **caps: rienda.Sandbox(tmp_path / "scratch", **caps)


def test_commands_and_python_share_one_folder(sandbox):
    box = sandbox()
    with rienda.run() as run:
        assert box.run_python("import json; open('a.txt', 'w').write(json.dumps([1]))").value.exit_code == 0
        finished = box.run_command("cat a.txt; echo 안녕 >&2; exit 3").value
    assert (finished.exit_code, finished.output) == (3, "[1]안녕\n")
    assert (box.folder / "a.txt").exists() and [each.tool for each in run.receipts] == ["run_python", "run_command"]


def test_it_sees_no_files_environment_or_network_of_ours(sandbox, tmp_path, monkeypatch):
    monkeypatch.setenv("OUR_SECRET", "hunter2")
    (tmp_path / "private.txt").write_text("hunter2")
    box = sandbox()
    assert "hunter2" not in box.run_command(f"env; cat {tmp_path}/private.txt /proc/*/environ").value.output
    assert box.run_command("test -e /home -o -e /root -o -w /usr -o -w / -o -w /opt/python/lib").value.exit_code == 1
    with socket.create_server(("127.0.0.1", 0)) as ours:
        code = f"import socket; socket.create_connection({ours.getsockname()})"
        assert "ConnectionRefusedError" in box.run_python(code).value.output


def test_output_is_capped(sandbox):
    finished = sandbox(output_bytes=100).run_python("print('x' * 1_000_000)").value
    assert (finished.output, finished.truncated) == ("x" * 100, True)


def test_memory_is_capped_for_one_process_and_for_several(sandbox):
    box = sandbox(memory_mb=100)
    assert "MemoryError" in box.run_python("b'x' * 200_000_000").value.output
    holder = "python -c \"import time; held = b'x' * 45_000_000; time.sleep(20)\""
    assert "100 MB of memory" in box.run_command(f"{holder} & {holder} & {holder} & wait").text


def test_processes_and_disk_are_capped(sandbox):
    assert "more than 5 processes" in sandbox(processes=5).run_command("sleep 20 & " * 8 + "wait").text
    filling = "for n in 1 2 3; do head -c 900000 /dev/zero > $n; done; sleep 20"
    assert "more than 1 MB" in sandbox(disk_mb=1).run_command(filling).text


@pytest.mark.parametrize(("caps", "limits"), [({"timeout_ms": 500}, {}), ({}, {"deadline_ms": 1500})])
def test_at_its_timeout_or_the_runs_deadline_everything_in_it_ends(sandbox, caps, limits):
    box = sandbox(**caps)
    with rienda.run(**limits):
        assert (
            box.run_command("(while :; do echo >> beats; sleep 0.02; done) & exec >&- 2>&-; sleep 99").status
            == "timeout"
        )
    eventually(lambda: not any(each.name() == "bwrap" for each in psutil.Process().children()))
    size = (box.folder / "beats").stat().st_size
    box.run_command("sleep 0.2")
    assert (box.folder / "beats").stat().st_size <= size + 1


def test_without_bubblewrap_it_refuses(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with rienda.Sandbox() as box:
        outcome = box.run_python(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert outcome.status == "error" and "bubblewrap" in outcome.text and not (tmp_path / "ran").exists()
    assert not box.folder.exists()
