"""A gzip file that is read through a sliding window gives what the plain file gives."""

import gzip
import json

import pytest

import deteval
from deteval.loaders.parsers import files
from deteval.loaders.parsers import json as json_parser
from tests.support.scenes import random_scenes

SCENES = random_scenes(0, images=40, classes=5, objects=600, detections=3000)


@pytest.fixture(autouse=True)
def rewinds(monkeypatch):
    """Shrinks every size, so that small files slide too, and lists the times that unpacking began."""
    monkeypatch.setattr(files, "SMALL", 0)
    monkeypatch.setattr(json_parser, "SMALLEST_BLOCK", 4096)
    monkeypatch.setattr(json_parser, "LARGEST_BLOCK", 4096)
    monkeypatch.setattr(files, "CHUNK", 1000)
    monkeypatch.setattr(files, "LOOK_BACK", 40_000)
    calls, rewind = [], files.GzipWindow._rewind
    monkeypatch.setattr(files.GzipWindow, "_rewind", lambda self: (calls.append(1), rewind(self)))
    return calls


def in_members(text):
    return b"".join(gzip.compress(text[first : first + 5000]) for first in range(0, len(text), 5000))


@pytest.mark.parametrize("pack", [gzip.compress, in_members, lambda text: gzip.compress(text) + bytes(9)])
@pytest.mark.parametrize("threads", [1, 8])
def test_each_file_is_unpacked_once(tmp_path, rewinds, pack, threads):
    paths = tmp_path / "truth.json.gz", tmp_path / "found.json.gz"
    for path, document in zip(paths, SCENES, strict=True):
        path.write_bytes(pack(json.dumps(document).encode()))
    truth = deteval.load_truth(paths[0], threads=threads)
    found = deteval.load_predictions(paths[1], truth, threads=threads)
    assert len(rewinds) == 2
    assert (
        deteval.evaluate(truth, found).detections().to_records() == deteval.evaluate(*SCENES).detections().to_records()
    )


def test_a_late_fault_is_placed(tmp_path):
    path = tmp_path / "found.json.gz"
    path.write_bytes(gzip.compress(("[" + ",\n".join(map(json.dumps, SCENES[1])) + ",\n{oops}]").encode()))
    with pytest.raises(deteval.InputError, match=f"line {len(SCENES[1]) + 1:,}, column 2"):
        deteval.evaluate(SCENES[0], path)


@pytest.mark.parametrize("damage", [lambda packed: packed[:-2000], lambda packed: packed[:-8] + b"1234" + packed[-4:]])
def test_damage_at_the_end_is_noticed(tmp_path, damage):
    path = tmp_path / "found.json.gz"
    path.write_bytes(damage(gzip.compress(json.dumps(SCENES[1]).encode())))
    with pytest.raises(deteval.InputError, match="damaged or cut short"):
        deteval.evaluate(SCENES[0], path, threads=2)
