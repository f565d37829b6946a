"""Inputs of unusual shape, at three sizes, through the function, the command, the hook and the pycocotools face."""

import compileall
import gc
import gzip
import importlib
import json
import os
import subprocess
import sys
import warnings
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np

from benchmarks import ROOT, WORK_FOLDER, coco, hook
from benchmarks.harness import duration, in_turns, race, table
from benchmarks.workloads import HEIGHT, WIDTH, Shape, simulate
from deteval._system.files import replacing

SMALL, USUAL, LARGE = 0.002, 1, 10
PLAIN = Shape(5000, 80, 7.3, 100, rounded=True)
SHAPES = (
    "plain",
    "string ids",
    "all scores tied",
    "one class",
    "20,000 classes",
    "10,000 boxes in one image",
    "mostly empty images",
    "gzip",
    "parsed dictionaries",
    "one thread",
)
INTERFACES = ("function", "command", "hook", "compat")
WITHOUT = {"gzip": ("hook",), "parsed dictionaries": ("command", "hook")}  # interfaces that never see such input
# Where no peer is timed: they refuse string ids and gzip, and take seconds and gigabytes for each run on many classes.
UNRIVALLED = {"string ids": INTERFACES, "gzip": ("command",), "20,000 classes": ("command", "hook")}
PEERS = {"hotcoco": "hotcoco", "ultrafast-pycocotools": "ultrafast_pycocotools"}
BATCH = 16
SECONDS_EACH = 0.3


def _simulated(shape: str, scale: float) -> tuple[dict, list[dict]]:
    if shape == "10,000 boxes in one image":
        boxes = round(10_000 * scale)
        truth, detections = simulate(Shape(1, 1, boxes, boxes, side=min(300 / boxes**0.5, 40), rounded=True), 0, 1)
        truth["annotations"][0] |= {"bbox": [0, 0, WIDTH, HEIGHT // 2], "iscrowd": 1}  # as wide as the scene
        return truth, detections
    classes = {"one class": 1, "20,000 classes": 20_000}.get(shape, PLAIN.classes)
    truth, detections = simulate(replace(PLAIN, classes=classes), 0, scale / (10 if "empty" in shape else 1))
    if shape == "mostly empty images":
        first = max(image["id"] for image in truth["images"]) + 1
        ids = range(first, first + 49 * len(truth["images"]))
        truth["images"] += [{"file_name": f"{i:012d}.jpg", "height": HEIGHT, "width": WIDTH, "id": i} for i in ids]
    elif shape == "all scores tied":
        detections = [record | {"score": 1.0} for record in detections]
    elif shape == "string ids":
        for records, key in (truth["images"], "id"), (truth["annotations"], "image_id"), (detections, "image_id"):
            for record in records:
                record[key] = f"frame-{record[key]:010x}"
    return truth, detections


def files(shape: str, scale: float) -> list[str]:
    """The paths of a shape's truth and detections, which are written on first use."""
    shape = "plain" if shape in ("parsed dictionaries", "one thread") else shape
    folder = WORK_FOLDER / "shapes" / "-".join([*shape.replace(",", "").split(), str(scale)])
    paths = [folder / (name + ".gz" * (shape == "gzip")) for name in ("gt.json", "dt.json")]
    if not paths[1].exists():
        if shape == "gzip":
            contents = [gzip.compress(Path(path).read_bytes(), 6) for path in files("plain", scale)]
        else:
            contents = [json.dumps(document).encode() for document in _simulated(shape, scale)]
        for path, content in zip(paths, contents, strict=True):
            with replacing(path) as draft:
                draft.write_bytes(content)
    return list(map(str, paths))


def _program(*arguments: str) -> str:
    return subprocess.run([sys.executable, *arguments], capture_output=True, check=True, text=True).stdout


def _parsed(path: str):
    content = Path(path).read_bytes()
    return json.loads(gzip.decompress(content) if path.endswith(".gz") else content)


def _after_unpacking(module, paths: list[str]):
    return coco.like_pycocotools(module.COCO, module.COCOeval, *map(_parsed, paths))()


def _our_job(interface: str, paths: list[str], given: list):
    from deteval import compat

    if interface == "command":
        return lambda: list(json.loads(_program("-m", "deteval", "eval", "--json", *paths))["metrics"].values())
    if interface == "hook":
        return hook.deteval_numpy(*paths, BATCH)
    if interface == "compat":
        return coco.like_pycocotools(compat.COCO, compat.COCOeval, *given)
    return coco.deteval(*given)


def _peer_jobs(interface: str, paths: list[str], given: list) -> dict:
    """The pycocotools face has none of its own, since it is set beside those of the function."""
    if interface == "command":
        return {peer: partial(_program, "-c", coco.PEER_PROGRAM.format(name), *paths) for peer, name in PEERS.items()}
    if interface == "hook":
        return {"hotcoco": hook.hotcoco(*paths, BATCH)}
    modules = {peer: importlib.import_module(name) for peer, name in PEERS.items() if interface == "function"}
    if paths[0].endswith(".gz"):
        return {peer: partial(_after_unpacking, module, paths) for peer, module in modules.items()}
    return {peer: coco.like_pycocotools(module.COCO, module.COCOeval, *given) for peer, module in modules.items()}


def _rows_at(shape: str, scale: float, rounds: int) -> list:
    paths, jobs = files(shape, scale), {}
    given = list(map(_parsed, paths)) if shape == "parsed dictionaries" else paths
    for interface in (each for each in INTERFACES if each not in WITHOUT.get(shape, ())):
        jobs[interface, "deteval"] = _our_job(interface, paths, given)
        if scale == SMALL:
            jobs[interface, "deteval"]()  # so that no late import is timed
        if scale < LARGE and interface not in UNRIVALLED.get(shape, ()):
            jobs |= {(interface, peer): job for peer, job in _peer_jobs(interface, paths, given).items()}
    gc.freeze()  # the inputs are no contender's garbage
    measured = in_turns(jobs, rounds, SECONDS_EACH)
    ours = measured["function", "deteval"].value
    for name, each in measured.items():
        values = np.array(each.value if isinstance(each.value, list) else ours, float)  # a peer's program only prints
        if not np.allclose(np.where(values == -1, np.nan, values), ours, 0, 1e-12, equal_nan=True):
            raise SystemExit(f"{shape}, scale {scale}: {name} gives {each.value}, and `evaluate` {ours}.")
    return [(scale, *name, each.seconds) for name, each in measured.items()]


def measure(shape: str, rounds: int):
    """Gives (scale, interface, contender, seconds) rows."""
    warnings.simplefilter("ignore")  # the pycocotools face gives its notes as warnings
    if shape == "one thread":
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    return lambda: [row for scale in (SMALL, USUAL, LARGE) for row in _rows_at(shape, scale, rounds)]


def _cell(rows: list, scale: float, interface: str) -> str:
    ours = {row[0]: row[3] for row in rows if row[1:3] == [interface, "deteval"]}
    rival = "function" if interface == "compat" else interface
    peers = [row[3] for row in rows if row[:2] == [scale, rival] and row[2] != "deteval"]
    if not ours:
        return ""
    if scale == LARGE:
        return f"{duration(ours[scale])} ({ours[scale] / ours[USUAL]:.0f} times)"
    return duration(ours[scale]) + (f", **{min(peers) / ours[scale]:.1f}x**" if peers else "")


def rows_of(shape: str, rounds: int) -> list:
    for scale in SMALL, USUAL, LARGE:
        files(shape, scale)
    rows = race({shape: measure}, shape, rounds, rounds=1)[shape].value
    for scale in SMALL, USUAL, LARGE:
        print(shape, scale, *(_cell(rows, scale, interface) for interface in INTERFACES), sep=" | ", file=sys.stderr)
    return rows


def run(rounds: int) -> str:
    compileall.compile_dir(ROOT / "deteval", quiet=1)  # as installing does
    measured = {shape: rows_of(shape, rounds) for shape in SHAPES}
    tables = [
        table(
            [title, *INTERFACES],
            [[shape, *(_cell(rows, scale, interface) for interface in INTERFACES)] for shape, rows in measured.items()],
        )
        for scale, title in ((SMALL, "10 images"), (USUAL, f"{PLAIN.images:,} images"), (LARGE, "ten times as many"))
    ]
    return "\n\n".join([*tables, f"The peers are {' and '.join(f'{peer} {version(peer)}' for peer in PEERS)}."])
