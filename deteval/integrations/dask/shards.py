"""An input as files that can be read apart, and a summary of them: all their images and classes, and a few boxes.

A summary has the first box of each image and class, and the one with the largest number. That is enough for `join`
to settle images, classes and units as it would on the whole input.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, Self, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from deteval._system.arrays import Counts
from deteval.engine.catalog import Catalog
from deteval.engine.data import GroundTruth, Predictions
from deteval.engine.prepare import with_ancestors
from deteval.exceptions import InputError, excerpt
from deteval.geometry.base import RawShapes
from deteval.geometry.boxes import NORMALISED
from deteval.loaders import source_of
from deteval.loaders.build import build_predictions, build_truth
from deteval.loaders.formats import read_annotations, recognise, tables
from deteval.loaders.options import SourceOptions
from deteval.notes import summed_notes

FOR_WHOLE_TRUTH = ("images", "images_from", "split", "verified_labels", "class_hierarchy")

BoxTable = TypeVar("BoxTable", GroundTruth, Predictions)


@dataclass(frozen=True)
class Shards:
    """Any input but a folder of Parquet or JSON Lines files is a single shard."""

    source: str
    paths: list[Path]
    is_truth: bool
    options: SourceOptions
    table_format: str | None = None  # what the boxes of several tables mean, which no one of them can tell
    with_ancestors: bool = False

    @classmethod
    def of(cls, given: Any, is_truth: bool, options: SourceOptions) -> Self:
        source = source_of(given, is_truth, options, 1)
        if not source.is_path:
            raise InputError(f"A cluster reads {source.role} from files, not from {excerpt(given)}. Give a path.")
        name, paths = str(given), [source.path]
        if source.path.is_dir() and (found := recognise(source))[1].shards:
            format_, source = found
            name, paths = source.name, [path for path in source.shards if path.stat().st_size] or [source.path]
            options = {**options, "format": format_.name if format_ is tables.FORMAT else "jsonl"}
        for option in FOR_WHOLE_TRUTH:
            if is_truth and len(paths) > 1 and option in options:
                raise InputError(
                    f"On a cluster, {source.flag(option)} ({option}=) needs the truth in one file, and {name} has "
                    f"{len(paths):,} shards. Choose images with --image-ids, or write the truth as one file."
                )
        shards = cls(name, [path.absolute() for path in paths], is_truth, options)
        if shards.are_tables and source.geometry not in (tables.FORMAT.geometries or ()):
            raise InputError(
                f"The shards of {name} are tables, which hold no {source.geometry.plural}. "
                "Write those as COCO's records in JSON Lines files, or pass --geometry box."
            )
        return shards

    @property
    def are_tables(self) -> bool:
        return len(self.paths) > 1 and self.options.get("format") == tables.FORMAT.name

    def own_format(self, index: int) -> str | None:
        """What one table's boxes seem to mean, or None if it has none."""
        found = read_annotations(source_of(self.paths[index], self.is_truth, self.options, 1))
        return cast(RawShapes, found.shapes).box_format if len(found) else None

    def read(self, index: int, truth: GroundTruth | None) -> Any:
        """One shard. Predictions come in the units of `truth`, but are not joined to it."""
        source = source_of(self.paths[index], self.is_truth, self.options, 1, None if self.is_truth else truth)
        found = read_annotations(source)
        if self.table_format and isinstance(raw := found.shapes, RawShapes):
            if len(found) and raw.box_format.removesuffix(NORMALISED) != self.table_format.removesuffix(NORMALISED):
                raise InputError(
                    f"The columns of {found.source} give boxes as {raw.box_format}, and those of other shards of "
                    f"{self.source} as {self.table_format}. Write every shard with the same columns."
                )
            found = replace(found, shapes=replace(raw, box_format=self.table_format))
        if not self.is_truth:
            return build_predictions(found, source)
        return with_ancestors(build_truth(found, source)) if self.with_ancestors else build_truth(found, source)


@dataclass(frozen=True, eq=False)
class ShardSummary(Generic[BoxTable]):
    sample: BoxTable  # its `records` count through all the shards
    by_image: Counts
    by_class: Counts
    shard_lengths: list[int]


def summary_of(boxes: BoxTable) -> ShardSummary[BoxTable]:
    by_image = np.bincount(boxes.image, minlength=len(boxes.images))
    return ShardSummary(_sample(boxes), by_image, np.bincount(boxes.label, minlength=len(boxes.classes)), [len(boxes)])


def merged(summaries: Sequence[ShardSummary[BoxTable]], source: str) -> ShardSummary[BoxTable]:
    """The summary of these shards, one after another."""
    lengths = [length for summary in summaries for length in summary.shard_lengths]
    summaries = [summary for summary in summaries if len(summary.sample.images)] or summaries[:1]
    if len(summaries) == 1:
        only = summaries[0]
        return ShardSummary(replace(only.sample, source=source), only.by_image, only.by_class, lengths)
    samples = [summary.sample for summary in summaries]
    firsts = np.cumsum([0, *(sum(summary.shard_lengths) for summary in summaries)])
    whole = samples[0].concat(
        [replace(each, records=each.record_numbers() - 1 + first) for each, first in zip(samples, firsts, strict=False)]
    )
    whole = whole.on_images(whole.images.sorted()).of_classes(whole.classes.sorted())
    _check_names([each.images for each in samples], whole.images, source, "image")
    _check_names([each.classes for each in samples], whole.classes, source, "class")
    by_image, by_class = np.zeros(len(whole.images), np.int64), np.zeros(len(whole.classes), np.int64)
    for summary in summaries:
        by_image[whole.images.locate(summary.sample.images.ids)] += summary.by_image
        by_class[whole.classes.locate(summary.sample.classes.ids)] += summary.by_class
    shared: dict[str, Any] = {
        "source": source,
        "notes": tuple(summed_notes(note for each in samples for note in each.notes)),
    }
    for each in samples:
        if isinstance(each, GroundTruth) and each.default_protocol != GroundTruth.default_protocol:
            shared["default_protocol"] = each.default_protocol
    return ShardSummary(replace(_sample(whole), **shared), by_image, by_class, lengths)


def _sample(boxes: BoxTable) -> BoxTable:
    kinds = [boxes.image, 2 * boxes.label + boxes.crowd if isinstance(boxes, GroundTruth) else boxes.label]
    is_kept = np.zeros(len(boxes), bool)
    if len(boxes):
        is_kept[boxes.boxes.values.argmax() // 4] = True
        for kind in kinds:
            first = np.full(kind.max() + 1, len(boxes))
            np.minimum.at(first, kind, np.arange(len(boxes)))
            is_kept[first[first < len(boxes)]] = True
    return copied_rows(boxes, is_kept)


def copied_rows(boxes: BoxTable, rows: NDArray[Any], **changes: Any) -> BoxTable:
    """`take`, but sharing nothing with `boxes`, such as the text of the other masks."""
    part = boxes.take(rows, **changes)
    return replace(part, shapes=part.shapes.concat([part.shapes]))


def _check_names(catalogs: Sequence[Catalog], union: Catalog, source: str, what: str) -> None:
    for catalog in catalogs:
        if union.names is not None and catalog.names is not None:
            kept = union.names[union.locate(catalog.ids)]
            for row in np.flatnonzero(kept != catalog.names)[:1]:
                raise InputError(
                    f"The shards of {source} call the {what} {excerpt(catalog.ids[row])} both {excerpt(kept[row])} and "
                    f"{excerpt(catalog.names[row])}. Ids must be those of the whole data set, "
                    "not counted afresh in each shard."
                )
