"""The training hook: the coco workload in batches, every update and then the result."""

from importlib.metadata import version
from itertools import count, pairwise

import numpy as np

from benchmarks.harness import duration, race, table
from benchmarks.workloads import HEIGHT, WIDTH, workload

TORCHMETRICS_KEYS = ("map", "map_50", "map_75", "map_small", "map_medium", "map_large")


def _by_image(truth_path, detections_path):
    """The class ids, and for each image its id, its targets and its predictions as dictionaries of arrays."""
    import deteval

    truth = deteval.load_truth(truth_path)
    found = deteval.load_predictions(detections_path, truth)

    def split(side, **columns):
        order = np.argsort(side.image, kind="stable")
        bounds = np.searchsorted(side.image[order], np.arange(len(truth.images) + 1)).tolist()
        columns |= {"boxes": side.boxes.values, "labels": side.classes.ids[side.label]}
        columns = {key: column[order] for key, column in columns.items()}
        return [{key: column[first:stop] for key, column in columns.items()} for first, stop in pairwise(bounds)]

    targets = split(truth, area=truth.area, iscrowd=truth.crowd.astype(int))
    images = zip(truth.images.ids.tolist(), targets, split(found, scores=found.score), strict=True)
    return truth.classes.ids.tolist(), list(images)


def _batches(items, size):
    return [items[first : first + size] for first in range(0, len(items), size)]


def _dictionaries(truth, detections, size, convert):
    def converted(side):
        return {key: convert(array) for key, array in side.items()}

    images = _by_image(truth, detections)[1]
    pairs = [(converted(found), converted(wanted) | {"image_id": id_}) for id_, wanted, found in images]
    return [tuple(map(list, zip(*batch, strict=True))) for batch in _batches(pairs, size)]


def _deteval(batches):
    from deteval import Evaluator

    def job():
        metric = Evaluator(box_format="xywh")
        for batch in batches:
            metric.update(*batch)
        return list(metric.compute().metrics.values())

    return job


def deteval_numpy(*workload_and_size):
    return _deteval(_dictionaries(*workload_and_size, np.array))


def deteval_torch(*workload_and_size):
    import torch

    return _deteval(_dictionaries(*workload_and_size, torch.tensor))


def hotcoco(truth, detections, size):
    import hotcoco

    class_ids, images = _by_image(truth, detections)
    categories, object_ids = [{"id": id_, "name": str(id_)} for id_ in class_ids], count(1)

    def records(id_, wanted):
        columns = (wanted[key].tolist() for key in ("boxes", "labels", "area", "iscrowd"))
        return [
            dict(id=next(object_ids), image_id=id_, bbox=box, category_id=label, area=area, iscrowd=crowd)
            for box, label, area, crowd in zip(*columns, strict=True)
        ]

    def rows(id_, found):
        return np.column_stack([np.full(len(found["scores"]), id_), found["boxes"], found["scores"], found["labels"]])

    batches = [
        (
            [{"id": id_, "width": WIDTH, "height": HEIGHT} for id_, _, _ in batch],
            [record for id_, wanted, _ in batch for record in records(id_, wanted)],
            np.concatenate([rows(id_, found) for id_, _, found in batch]),
        )
        for batch in _batches(images, size)
    ]

    def job():
        stream = hotcoco.StreamingEval(categories)
        for batch in batches:
            stream.update(*batch)
        run = stream.finalize()
        run.accumulate()
        run.summarize()
        return [float(value) for value in run.stats]

    return job


def torchmetrics(*workload_and_size):
    import torch
    from torchmetrics.detection import MeanAveragePrecision

    batches = _dictionaries(*workload_and_size, torch.tensor)

    def job():
        metric = MeanAveragePrecision(box_format="xywh")
        for batch in batches:
            metric.update(*batch)
        values = metric.compute()
        return [float(values[key]) for key in TORCHMETRICS_KEYS]

    return job


def _bytes_kept(paths):
    import tracemalloc

    import deteval

    batches, metric = _dictionaries(*paths, 16, np.array), deteval.Evaluator(box_format="xywh")
    tracemalloc.start()
    kept = []
    for _ in range(3):
        metric.reset()
        for batch in batches:
            metric.update(*batch)
        detections = len(metric.compute().matches)
        kept.append(f"{tracemalloc.get_traced_memory()[0] / detections:.1f}")
    tracemalloc.stop()
    return f"Bytes kept for each detection after the first, second and third epoch: {', '.join(kept)}."


def run(rounds: int) -> str:
    paths, rows = workload("coco"), []
    for size in 1, 16, 256:
        contenders = {"numpy": deteval_numpy, "torch": deteval_torch, "hotcoco": hotcoco}
        measured = race(
            contenders | ({"torchmetrics": torchmetrics} if size == 16 else {}), *paths, size, rounds=rounds
        )
        for name, each in measured.items():
            gap = max(abs(a - b) for a, b in zip(each.value, measured["numpy"].value, strict=False))
            if gap > {"torchmetrics": 1e-3, "hotcoco": 1e-12}.get(name, 0):  # TorchMetrics has float32 grids
                raise SystemExit(f"deteval and {name} differ by {gap}.")
        seconds = {name: each.seconds for name, each in measured.items()}
        ours = [
            f"{duration(seconds[name])}, **{seconds['hotcoco'] / seconds[name]:.1f}x**" for name in ("numpy", "torch")
        ]
        rows.append([size, duration(seconds["hotcoco"]), *ours])
        if "torchmetrics" in seconds:
            slow = (
                f"TorchMetrics {version('torchmetrics')} takes {duration(seconds['torchmetrics'])} on the tensors in "
                f"batches of 16: **{seconds['torchmetrics'] / seconds['torch']:.0f}x** deteval's time."
            )
    header = ["images in a batch", f"hotcoco {version('hotcoco')} StreamingEval", "deteval, NumPy", "deteval, tensors"]
    return f"{table(header, rows)}\n\n{slow} {_bytes_kept(paths)}"
