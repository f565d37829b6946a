"""Load the ground truth of each format, beside the other libraries that read it."""

import json
import os
from functools import partial
from importlib.metadata import version
from itertools import product
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks import WORK_FOLDER
from benchmarks.harness import duration, in_turns, race, table
from benchmarks.workloads import HEIGHT, WIDTH, Shape, simulate

SMALL, LARGE = 100, 50_000
QUALITIES = range(55, 65)  # files as large as COCO's photographs, and with tables that differ
REPEATS = {SMALL: 25, LARGE: 1}
LONG_SECONDS = 2  # a load slower than this is timed only once, unless it is ours
Task = tuple[str, str]  # a contender, and an entry of the data set

# What each format's reader is given, and the peers that have one.
FORMATS = {
    "COCO JSON": ("truth.json", ("hotcoco", "globox", "supervision")),
    "YOLO with images": ("labels", ("hotcoco", "globox", "supervision")),
    "VOC XML": ("Annotations", ("hotcoco", "globox", "supervision")),
    "text": ("text", ("globox",)),
    "Open Images CSV": ("boxes.csv", ("hotcoco",)),
    "CVAT XML": ("cvat.xml", ("hotcoco", "globox")),
    "LabelMe": ("labelme", ("globox", "supervision")),
}


def data_set(images: int) -> Path:
    """One simulated truth in every format, which is written on first use."""
    from PIL import Image

    from deteval.conversion import convert

    folder = WORK_FOLDER / f"formats-{images}"
    if (folder / "cvat.xml").exists():
        return folder
    truth, _ = simulate(Shape(images, 80, 7.3, 1), seed=0, scale=1.0)
    names = {category["id"]: f"class{category['id']}" for category in truth["categories"]}
    truth["categories"] = [{"id": id_, "name": name} for id_, name in names.items()]
    boxes = {image["id"]: [] for image in truth["images"]}
    for record in truth["annotations"]:
        x, y, w, h = record["bbox"] = [round(value) for value in record["bbox"]]
        record.update(iscrowd=0, area=w * h, segmentation=[])
        boxes[record["image_id"]].append((names[record["category_id"]], x, y, x + w, y + h))
    for inner in "images", "text", "labelme":
        (folder / inner).mkdir(parents=True, exist_ok=True)
    (folder / "truth.json").write_text(json.dumps(truth))
    for to in "yolo", "voc":
        convert(folder / "truth.json", folder, to, overwrite=True)
    (folder / "labels/data.yaml").write_bytes((folder / "data.yaml").read_bytes())  # where hotcoco looks

    noise = np.random.default_rng(0).integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)
    for quality in QUALITIES:
        Image.fromarray(noise).save(folder / f"picture{quality}.jpg", quality=quality)
    rows, elements = ["ImageID,LabelName,XMin,XMax,YMin,YMax,IsGroupOf\n"], []
    for number, image in enumerate(sorted(truth["images"], key=lambda image: image["file_name"])):
        name, own = image["file_name"], boxes[image["id"]]
        stem = name.removesuffix(".jpg")
        if not (folder / "images" / name).exists():
            os.link(folder / f"picture{QUALITIES[number % len(QUALITIES)]}.jpg", folder / "images" / name)
        (folder / f"text/{stem}.txt").write_text("".join(" ".join(map(str, box)) + "\n" for box in own))
        shapes = [
            {"label": label, "points": [[x1, y1], [x2, y2]], "group_id": None, "shape_type": "rectangle", "flags": {}}
            for label, x1, y1, x2, y2 in own
        ]
        document = {"shapes": shapes, "imagePath": name, "imageData": None, "imageHeight": HEIGHT, "imageWidth": WIDTH}
        (folder / f"labelme/{stem}.json").write_text(json.dumps(document, indent=2))
        elements.append(f'  <image id="{number}" name="{name}" width="{WIDTH}" height="{HEIGHT}">\n')
        for label, x1, y1, x2, y2 in own:
            rows.append(f"{stem},{label},{x1 / WIDTH:.6f},{x2 / WIDTH:.6f},{y1 / HEIGHT:.6f},{y2 / HEIGHT:.6f},0\n")
            corners = f'xtl="{x1:.2f}" ytl="{y1:.2f}" xbr="{x2:.2f}" ybr="{y2:.2f}"'
            elements.append(
                f'    <box label="{label}" source="manual" occluded="0" {corners} z_order="0">\n    </box>\n'
            )
        elements.append("  </image>\n")
    (folder / "boxes.csv").write_text("".join(rows))
    labels = "".join(f"<label><name>{name}</name></label>\n" for name in names.values())
    meta = f"<version>1.1</version>\n<meta><task><labels>\n{labels}</labels></task></meta>\n"
    (folder / "cvat.xml").write_text(f"<annotations>\n{meta}{''.join(elements)}</annotations>\n")
    return folder


def _job(count_boxes, entries: list[str], images: int):
    """Gives each entry's boxes and seconds. A small set is loaded first, untimed, so that no import is counted."""

    def timed(entry: str) -> tuple[int, float]:
        count_boxes(data_set(SMALL) / entry)
        seconds, _, count = in_turns({entry: partial(count_boxes, data_set(images) / entry)}, REPEATS[images], 0.2)[
            entry
        ]
        return count, seconds

    return lambda: {entry: timed(entry) for entry in entries}


def deteval(entries: list[str], images: int):
    from deteval import load_truth

    return _job(lambda path: len(load_truth(path)), entries, images)


def reading(entries: list[str], images: int):
    def read(path: Path) -> None:
        folders = [path, path.parent / "images"] if path.name == "labels" else [path]
        names = [f"{folder}/{name}" for folder in folders for name in os.listdir(folder)] if path.is_dir() else [path]  # noqa: PTH208
        for name in names:
            with open(name, "rb") as file:  # noqa: PTH123
                file.read()

    return _job(read, entries, images)


def hotcoco(entries: list[str], images: int):
    from hotcoco import COCO

    load = {
        "truth.json": COCO,
        "labels": lambda path: COCO.from_yolo(path, f"{path}/../images"),
        "Annotations": COCO.from_voc,
        "boxes.csv": COCO.from_oid,
        "cvat.xml": COCO.from_cvat,
    }
    return _job(lambda path: len(load[path.name](str(path)).get_ann_ids()), entries, images)


def globox(entries: list[str], images: int):
    from globox import AnnotationSet

    load = {
        "truth.json": AnnotationSet.from_coco,
        "labels": lambda path: AnnotationSet.from_yolo_v5(path, image_folder=path.parent / "images"),
        "Annotations": AnnotationSet.from_pascal_voc,
        "text": AnnotationSet.from_txt,
        "cvat.xml": AnnotationSet.from_cvat,
        "labelme": AnnotationSet.from_labelme,
    }
    return _job(lambda path: load[path.name](path).nb_boxes(), entries, images)


def supervision(entries: list[str], images: int):
    from supervision import DetectionDataset

    load = {
        "truth.json": DetectionDataset.from_coco,
        "labels": lambda pictures, path: DetectionDataset.from_yolo(pictures, path, f"{path}/data.yaml"),
        "Annotations": DetectionDataset.from_pascal_voc,
        "labelme": DetectionDataset.from_labelme,
    }
    return _job(
        lambda path: sum(map(len, load[path.name](str(path.parent / "images"), str(path)).annotations.values())),
        entries,
        images,
    )


def _seconds(tasks: list[Task], images: int, rounds: int) -> dict[Task, float]:
    """The medians. In each round, each contender loads all its entries in one fresh process."""
    times, counts = {task: [] for task in tasks}, set()
    for _ in range(rounds):
        due = [task for task in tasks if task[0] == "deteval" or max(times[task], default=0) < LONG_SECONDS]
        for name in dict.fromkeys(name for name, _ in due):
            entries = [entry for own, entry in due if own == name]
            for entry, (count, seconds) in race({name: globals()[name]}, entries, images, rounds=1)[name].value.items():
                times[name, entry].append(seconds)
                counts.add(count)
    if len(counts - {None}) > 1:
        raise AssertionError(f"The contenders count different boxes: {counts}")
    return {task: median(own) for task, own in times.items()}


def run(rounds: int) -> str:
    data_set(SMALL)
    trial = _seconds([(peer, entry) for entry, peers in FORMATS.values() for peer in peers], SMALL, 1)
    best = {entry: min(peers, key=lambda peer: trial[peer, entry]) for entry, peers in FORMATS.values()}
    reading(list(best), LARGE)()  # so that the first contender does not pay for a cold cache
    tasks = [(name, entry) for entry, peer in best.items() for name in ("deteval", "reading", peer)]
    seconds, rows = {images: _seconds(tasks, images, rounds) for images in (SMALL, LARGE)}, []
    for (name, (entry, _)), images in product(FORMATS.items(), seconds):
        own, raw, peer = (seconds[images][contender, entry] for contender in ("deteval", "reading", best[entry]))
        beside_peer = f"{best[entry]} {duration(peer)}", f"{peer / own:.1f}x"
        rows.append([name, f"{images:,}", duration(own), *beside_peer, duration(raw), f"{own / raw:.1f}x"])
    header = "format", "images", "deteval", "fastest peer", "speed-up", "open and read", "deteval / reading"
    versions = ", ".join(f"{name} {version(name)}" for name in ("hotcoco", "globox", "supervision"))
    return (
        f"{table(header, rows)}\n\nEach row loads one simulated truth (7.3 boxes per image, 80 classes) from the page "
        "cache, and the contenders must count the same boxes. Imports and a first load are untimed, and the small set "
        f"is loaded up to {REPEATS[SMALL]} times. One trial on the small set picks the fastest peer. The images "
        "are JPEG files of about 145 kB and of one size, which lets deteval parse their header once. "
        '"Open and read" is a Python loop of `open(name, "rb").read()` over the same files. '
        f"A peer or a reading loop that takes over {LONG_SECONDS} s is timed once. Peers: {versions}."
    )
