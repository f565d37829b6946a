"""The numbers of an evaluation: how they print, and how they are saved and read back."""

import json
import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from deteval._system.files import PathLike
from deteval._version import __version__
from deteval.engine.input_summary import InputSummary
from deteval.engine.metrics import Metric, metrics_of
from deteval.engine.protocol import NO_CAP, Protocol
from deteval.exceptions import counted
from deteval.notes import Note
from deteval.output.display import Displayable, StoredFormat, for_reading, weakest_classes
from deteval.output.table import SHOWN_ROWS, Table, plain, printable, shown

RESULT_FORMAT = StoredFormat("deteval-result", 1, "a saved result", "Result.save or `deteval eval --output`")


@dataclass(frozen=True, repr=False, kw_only=True)
class Summary(Displayable):
    """A `Result` without its boxes and curves. This is what a result file holds."""

    protocol: Protocol
    metrics: dict[str, float]
    uncapped_map: float | None  # only if the cap left detections out
    per_class: Table
    counts: dict[str, int]  # of images, objects and detections
    notes: tuple[Note, ...] = ()
    input_summary: InputSummary | None = None
    truth_digest: str
    deteval_version: str = __version__

    def to_dict(self) -> dict[str, Any]:
        """The document that `save` and `--json` write."""
        return {
            **RESULT_FORMAT.stamp(),
            "deteval_version": self.deteval_version,
            "metrics": plain(self.metrics),
            "uncapped_map": plain(self.uncapped_map),
            "counts": dict(self.counts),
            "notes": [note.to_dict() for note in self.notes],
            "per_class": self.per_class.to_records(),
            "protocol": self.protocol.to_dict(),
            "truth_digest": self.truth_digest,
        } | ({"input_summary": self.input_summary.to_dict()} if self.input_summary else {})

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a result that `Result.save` or `deteval eval --output` wrote as JSON, in this or any earlier release.

        Args:
            path: The .json file.

        Returns:
            Its metrics, classes, notes and protocol, without curves or detections.

        Raises:
            InputError: The file cannot be read, is damaged, or holds something else.

        >>> round(Summary.load("fixtures/stored/result-1.json").metrics["mAP"], 3)
        0.422
        """
        return RESULT_FORMAT.read(path, cls._from_dict)

    @classmethod
    def _from_dict(cls, document: dict[str, Any]) -> Self:
        def number(value: float | None) -> float:
            return math.nan if value is None else float(value)

        columns = Table.of_rows(document["per_class"], ("id", "name", "AP")).columns
        scores = {name: list(map(number, columns[name])) for name in columns if name.startswith(("AP", "AR"))}
        objects = {"objects": list(map(int, columns["objects"]))} if "objects" in columns else {}
        protocol = Protocol(**document["protocol"])
        summary = cls(
            protocol=protocol,
            metrics={metric.name: number(document["metrics"][metric.name]) for metric in metrics_of(protocol)},
            uncapped_map=None if document["uncapped_map"] is None else float(document["uncapped_map"]),
            per_class=Table(columns | scores | objects),
            counts={name: int(document["counts"][name]) for name in ("images", "objects", "detections")},
            truth_digest=document["truth_digest"],
            notes=tuple(Note(note["code"], str(note["message"])) for note in document["notes"]),
            deteval_version=document["deteval_version"],
            input_summary=InputSummary.from_dict(document["input_summary"]) if "input_summary" in document else None,
        )
        json.dumps(summary.to_dict(), allow_nan=False)  # what could not be saved again is damaged
        return summary

    def _saved_table(self) -> Table:
        """One number a row."""
        rows: list[tuple[Any, ...]] = [(None, None, *item) for item in (self.metrics | self.counts).items()]
        for row in self.per_class:
            entry = row.pop("id"), row.pop("name")
            rows += [(*entry, *item) for item in row.items()]
        rows += [(None, None, f"note:{note.code}", note.message) for note in self.notes]
        rules = self.protocol.to_dict()
        rows += [(None, None, f"rule:{rule}", json.dumps(rules[rule])) for rule in self.protocol.changes()]
        stamp = {"protocol": self._protocol_name, "deteval_version": self.deteval_version}
        columns = dict(zip(("class_id", "class_name", "metric", "value"), zip(*rows, strict=True), strict=True))
        constants = {**stamp, "format_version": RESULT_FORMAT.version}
        return Table({**columns, **{name: [value] * len(rows) for name, value in constants.items()}})

    @property
    def _protocol_name(self) -> str:
        geometry = "" if self.protocol.geometry_type.needs_only_boxes else f" on {self.protocol.geometry_type.plural}"
        return self.protocol.name + geometry + (" (changed)" if self.protocol.changes() else "")

    def _title(self) -> str:
        images, objects, detections = (counted(self.counts[f"{n}s"], n) for n in ("image", "object", "detection"))
        to_find = sum(map(int, self.per_class.columns.get("objects", ())))
        if to_find < self.counts["objects"]:  # else the classes' objects would not add up to the title's
            objects += f" ({to_find:,} to find)"
        return f"Protocol {printable(self._protocol_name)}: {images}, {objects}, {detections}"

    def _iou_label(self, metric: Metric, joint: str) -> str:
        thresholds = self.protocol.iou_thresholds if metric.iou is None else (metric.iou,)
        ends = {min(thresholds), max(thresholds)}
        return joint.join(f"{end:.2f}" if abs(round(end, 2) - end) < 1e-6 else f"{end:g}" for end in sorted(ends))

    def _metric_table(self) -> Table:
        metrics = metrics_of(self.protocol)
        columns: dict[str, list[Any]] = {
            "metric": [metric.name for metric in metrics],
            "value": [self.metrics[metric.name] for metric in metrics],
            self.protocol.geometry_type.short_overlap_name(): [self._iou_label(metric, "-") for metric in metrics],
            "size": [self.protocol.size_ranges[metric.subset].name for metric in metrics],
            "cap": ["none" if metric.cap == NO_CAP else str(metric.cap) for metric in metrics],
        }
        if self.uncapped_map is not None:
            columns[""] = [f"({shown(self.uncapped_map)} uncapped)"] + [""] * (len(metrics) - 1)
        return Table(columns)

    def _parts(self, every_class: bool = False) -> list[str | Table]:
        """All classes if they are few, otherwise the weakest."""
        table = self.per_class
        if every_class or len(table) <= SHOWN_ROWS:
            return [self._title(), self._metric_table(), table]
        caption = f"The weakest of {len(table):,} classes (--per-class, or .per_class, has all):"
        return [self._title(), self._metric_table(), caption, weakest_classes(table)]

    def to_text(self, most: int | None = SHOWN_ROWS, *, every_class: bool = False) -> str:
        """The numbers for a terminal, without the notes."""
        parts = self._parts(every_class or most is None)
        return "\n\n".join(part if isinstance(part, str) else for_reading(part, None).to_text() for part in parts)

    def to_coco_text(self) -> str:
        """The lines that pycocotools' `summarize` prints, for programs that parse them."""
        lines = []
        for metric in metrics_of(self.protocol):
            if metric.kind not in ("precision", "recall") or metric.frequency:
                continue
            title = f"Average {metric.kind.title():<10} (A{metric.kind[0].upper()})"
            thresholds = self.protocol.iou_thresholds
            iou = f"{thresholds[0]:.2f}:{thresholds[-1]:.2f}" if metric.iou is None else f"{metric.iou:.2f}"
            size = printable(self.protocol.size_ranges[metric.subset].name)
            cap = "all" if metric.cap == NO_CAP else metric.cap
            value = np.nan_to_num(self.metrics[metric.name], nan=-1)
            lines.append(f" {title} @[ IoU={iou:<9} | area={size:>6} | maxDets={cap:>3} ] = {value:.3f}")
        return "\n".join(lines)
