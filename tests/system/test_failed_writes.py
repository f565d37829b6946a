"""A full disk, a closed pipe, Ctrl-C or a kill leaves earlier output whole, whatever is being written."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from deteval._system import files
from tests.support import EXAMPLE, FIXTURES, ROOT
from tests.support.formats import SAMPLES, write_files
from tests.support.processes import command_line, run_apart

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits on a process")

CONVERT = "convert", SAMPLES / "coco.json", "--overwrite", "--to"
WRITERS = {
    "result.json": ("eval", *EXAMPLE, "--output"),
    "result.csv": ("eval", *EXAMPLE, "--output"),
    "detections.csv": ("eval", *EXAMPLE, "--detections"),
    "cutoffs.json": ("thresholds", *EXAMPLE, "--output"),
    "tables": ("errors", *EXAMPLE, "--tables"),
    "roc.csv": (
        "roc",
        FIXTURES / "papers.csv",
        "--label",
        "decision",
        "--positive",
        "accepted",
        "--score",
        "first",
        "--cutoffs",
    ),
    "coco.json": (*CONVERT, "coco"),
    "boxes.csv": (*CONVERT, "csv"),
    "boxes.parquet": (*CONVERT, "parquet"),
    "yolo": (*CONVERT, "yolo"),
    "voc": (*CONVERT, "voc"),
    "plots": ("explain", *EXAMPLE, "--to", "voc12", "--plot"),
    "overlays": ("draw", *EXAMPLE, "--images", FIXTURES / "example/images", "--threads", "2", "--output"),
    "report.html": ("report", *EXAMPLE, "--output"),
}
# No file may grow past a few bytes. Python ignores the signal that comes with that, which by default kills.
FULL_DISK = "resource.setrlimit(resource.RLIMIT_FSIZE, (20, 20))"
KILL = f"{FULL_DISK}; signal.signal(signal.SIGXFSZ, signal.SIG_DFL)"
SIGNAL_IN_DRAFT = """
from itertools import count
def listen(event, details, opened=count()):
    if event == "open" and str(details[0]).startswith({folder!r}) and "/." in str(details[0]) and next(opened) == 1:
        os.kill(os.getpid(), {number})
sys.addaudithook(listen)
"""


def contents(folder, *, hidden):
    found = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    return {name: content for name, content in found.items() if hidden or "/." not in f"/{name}"}


@pytest.mark.parametrize("name", WRITERS)
def test_earlier_output_stays_whole(tmp_path, deteval_command, name):
    arguments = *WRITERS[name], tmp_path / name
    assert deteval_command(*arguments).exit_code == 0
    whole = contents(tmp_path, hidden=True)
    earlier = dict.fromkeys(whole, b"earlier")
    write_files(tmp_path, earlier)

    run = run_apart(*arguments, before=FULL_DISK)
    assert (run.returncode, contents(tmp_path, hidden=True)) == (2, earlier)
    assert run.stderr.startswith(f"Error: Cannot write {tmp_path / name}")

    number = signal.SIGTERM if len(name) % 2 else signal.SIGINT
    run = run_apart(*arguments, before=SIGNAL_IN_DRAFT.format(folder=str(tmp_path), number=int(number)))
    assert (run.returncode, run.stderr) == (128 + number, "Interrupted.\n")
    left = contents(tmp_path, hidden=True)
    assert left.keys() == whole.keys()
    assert left == earlier or name == "overlays"  # where another thread finishes its picture
    assert all(content in (b"earlier", whole[file]) for file, content in left.items())

    run = run_apart(*arguments, before=KILL)
    assert (run.returncode, contents(tmp_path, hidden=False)) == (-signal.SIGXFSZ, left)
    assert deteval_command(*arguments).exit_code == 0  # what the kill left behind is not in the way


@pytest.mark.parametrize("has_exchange", [True, False])
@pytest.mark.parametrize("failing_step", range(1, 8))
def test_folders_are_swapped_in_together_or_not_at_all(tmp_path, monkeypatch, has_exchange, failing_step):
    old, new = {"labels/a": b"old", "z": b"old", "other": b"old"}, {"labels/b": b"new", "more": b"new", "z": b"new"}
    folder, drafts, steps = write_files(tmp_path / "folder", old), write_files(tmp_path / "drafts", new), []

    def interrupted(move):
        def step(*paths):
            outcome = move(*paths)
            assert not has_exchange or (folder / "labels").exists()  # as a kill at this moment would find it
            steps.append(paths)
            if len(steps) == failing_step:
                raise KeyboardInterrupt
            return outcome

        return step

    monkeypatch.setattr(
        files, "_exchange_at_once", interrupted(files._exchange_at_once) if has_exchange else lambda *_: False
    )
    monkeypatch.setattr(Path, "rename", interrupted(Path.rename))
    try:
        files.move_in(drafts, folder, ["labels", "more", "z"])
    except KeyboardInterrupt:
        assert contents(folder, hidden=True) == old
    else:
        assert contents(folder, hidden=True) == new | {"other": b"old"}


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_a_closed_pipe_ends_the_command_quietly_and_its_files_are_whole(tmp_path, stream):
    reader, writer = os.pipe()
    os.close(reader)
    run = run_apart("eval", *EXAMPLE, "--classes", "disc", "--output", tmp_path / "r.json", **{stream: writer})
    os.close(writer)
    assert (run.returncode, run.stderr or "") == (128 + signal.SIGPIPE, "")
    assert (tmp_path / "r.json").read_text().endswith("}\n")


def test_standard_output_on_a_full_disk_is_an_error():
    with Path("/dev/full").open("w") as full:
        run = run_apart("eval", *EXAMPLE, "--json", stdout=full)
    assert (run.returncode, run.stderr) == (2, "Error: [Errno 28] No space left on device\n")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_command_that_is_deep_in_compiled_code(number):
    hours_of_it = """
import hashlib
from deteval import api
api.score = lambda *_: print(flush=True) or hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1, 4096)
"""
    line = command_line("eval", *EXAMPLE, before=hours_of_it)
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, cwd=ROOT) as process:
        try:
            process.stdout.readline()
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.3)
            process.send_signal(number)
            assert (process.wait(60), process.stderr.read()) == (128 + number, "Interrupted.\n")
        finally:
            process.kill()
