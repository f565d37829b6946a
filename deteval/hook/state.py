"""What an evaluator keeps, and that as plain values, which any checkpoint can hold and a later deteval can read."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self, get_args

import numpy as np
from numpy.typing import NDArray

from deteval._version import __version__
from deteval.checks.notes import with_input_flags
from deteval.engine.catalog import Catalog, Ids, concat_ids, id_array
from deteval.engine.data import Digests, Inputs
from deteval.engine.matches import Matches
from deteval.engine.ordering import group_rows
from deteval.engine.protocol import Protocol
from deteval.exceptions import InputError
from deteval.geometry.boxes import Boxes, Layout
from deteval.hook.batch import checked_inputs
from deteval.loaders.source import Annotations
from deteval.notes import Note

FORMAT, FORMAT_VERSION = "deteval-evaluator", 1
SIDES = ("detections", "objects")


class Kept(NamedTuple):
    """Some whole images: their match table, or else their boxes, from which that can be had again."""

    table: Matches | Inputs
    digests: Digests  # (images, 2): of each image's predictions, and of its objects

    @classmethod
    def of(cls, inputs: Inputs, matches: Matches | None) -> Self:
        truth, predictions = inputs
        digests = np.column_stack([predictions.image_digests(), truth.image_digests()])
        if matches is not None:
            return cls(with_input_flags(matches, inputs).compact(), digests)
        shared: Any = dict(images=Catalog(truth.images.ids), classes=Catalog(predictions.classes.ids), notes=())
        truth = replace(truth, records=None, ids=None, image_labels=None, fields={}, **shared)
        return cls(Inputs(truth, replace(predictions, **shared)), digests)

    @property
    def images(self) -> Catalog:
        return self.table.images if isinstance(self.table, Matches) else self.table.truth.images

    @property
    def classes(self) -> Catalog:
        return self.table.all_classes if isinstance(self.table, Matches) else self.table.predictions.classes

    def rows(self) -> tuple[Any, Any]:
        """The detections and the objects, each with an `image` and a `label` column."""
        table = self.table
        return (table.detections, table.objects) if isinstance(table, Matches) else (table.predictions, table.truth)

    def counts(self) -> list[NDArray[np.intp]]:
        """How many detections, and how many objects, each image has."""
        return [np.bincount(side.image, minlength=len(self.images)) for side in self.rows()]

    def digests_by_id(self) -> dict[str, tuple[int, int]]:
        return dict(zip(map(str, self.images.ids.tolist()), zip(*self.digests.T.tolist(), strict=True), strict=True))

    def take_images(self, positions: NDArray[Any]) -> "Kept":
        if len(positions) == len(self.images):
            return self
        if isinstance(table := self.table, Matches):
            return Kept(Matches.concat([table]).take_images(positions), self.digests[positions])
        return Kept(
            Inputs(table.truth.take_images(positions), table.predictions.take_images(positions)),
            self.digests[positions],
        )

    def compact(self) -> "Kept":
        return self._replace(table=self.table.compact()) if isinstance(self.table, Matches) else self

    def with_image_ids(self, ids: Ids) -> "Kept":
        if isinstance(table := self.table, Matches):
            return self._replace(table=replace(table, images=Catalog(ids)))
        return self._replace(table=Inputs._make(replace(side, images=Catalog(ids)) for side in table))

    @classmethod
    def concat(cls, parts: Sequence["Kept"], threads: int) -> "Kept":
        """Parts with distinct images as one, whose rows go image by image."""
        tables: list[Any] = [part.table for part in parts]
        whole: Matches | Inputs
        if isinstance(tables[0], Matches):
            whole = Matches.concat(tables, threads)
        else:
            sides = (side[0].concat(side) for side in zip(*tables, strict=True))
            whole = Inputs._make(
                side.take(group_rows(side.image, len(side.images)).rows, records=None) for side in sides
            )
        kept = Kept(whole, np.concatenate([part.digests for part in parts]))
        kept.digests[kept.images.locate(concat_ids([part.images.ids for part in parts]))] = kept.digests.copy()
        return kept


def encode(kept: Kept, protocol: Protocol, **details: Any) -> dict[str, Any]:
    """From the result of `Kept.concat`. The columns are one .npz file as bytes, since `torch.load` refuses arrays."""
    columns: dict[str, Any] = {
        f"images.{side}": counts.astype(np.int64) for side, counts in zip(SIDES, kept.counts(), strict=True)
    }
    columns["images.predictions_digest"], columns["images.truth_digest"] = np.ascontiguousarray(kept.digests.T)
    layouts = ["xyxy", "xyxy"]
    if isinstance(kept.table, Matches):
        columns |= kept.table.to_arrays()
    else:
        layouts = [table.boxes.layout for table in kept.rows()]
        for side, table in zip(SIDES, kept.rows(), strict=True):
            own = {name: getattr(table, name, None) for name in ("label", "score", "area", "crowd", "flagged")}
            columns |= {f"{side}.{name}": column for name, column in own.items() if column is not None}
            columns[f"{side}.boxes"] = table.boxes.values
            columns |= {f"shapes.{side}.{name}": array for name, array in table.shapes.to_arrays().items()}
    np.savez(packed := io.BytesIO(), **columns)
    return {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "deteval_version": __version__,
        "protocol": protocol.to_dict(),
        **details,
        "image_ids": kept.images.ids.tolist(),
        "class_ids": kept.classes.ids.tolist(),
        "layouts": layouts,
        "columns": packed.getvalue(),
    }


def decode(state: Mapping[str, Any]) -> tuple[Kept, Protocol]:
    if not isinstance(state, Mapping) or state.get("format") != FORMAT:
        raise InputError("This is not the state of a deteval Evaluator. Give what its state_dict() returned.")
    if state.get("format_version") != FORMAT_VERSION:
        raise InputError(f"This state was saved by deteval {state.get('deteval_version')} in a newer format. Upgrade.")
    try:
        protocol = Protocol(**state["protocol"])
        _check_details(state)
        with np.load(io.BytesIO(state["columns"])) as packed:
            if sum(entry.file_size for entry in packed.zip.infolist()) > len(state["columns"]):
                raise ValueError("its columns are compressed")
            return _from_columns(dict(packed), state, protocol), protocol
    except Exception as error:  # the readers of .zip and .npy raise a dozen kinds, MemoryError among them
        raise InputError(f"This Evaluator state is damaged ({error!r}). Save it again, or start afresh.") from None


def _check_details(state: Mapping[str, Any]) -> None:
    for name in "image_ids", "class_ids":
        if not set(map(type, state[name])) <= {int, str} or len(set(map(str, state[name]))) < len(state[name]):
            raise ValueError(f"its {name} are not distinct whole numbers or texts")
    if not all(layout in get_args(Layout) for layout in state["layouts"]):
        raise ValueError("it has an unknown layout of boxes")
    if not all(isinstance(Note(note["code"], note["message"]).text, str) for note in state["notes"]):
        raise ValueError("its notes are not texts")


def _from_columns(columns: dict[str, NDArray[Any]], state: Mapping[str, Any], protocol: Protocol) -> Kept:
    """Kernels index by these columns without checks, so nothing about them is taken on trust."""
    images, classes = Catalog(id_array(state["image_ids"])), Catalog(id_array(state["class_ids"]))
    rows = {"images": len(images)}

    def read(name: str, kind: str, *row: int) -> NDArray[Any]:
        table, column = name.partition(".")[0], columns[name]
        if (column.dtype, column.shape) != (np.dtype(kind), (rows[table], *row)):
            raise ValueError(f"the columns of its {table} do not fit together")
        if not np.isfinite(column).all() or (
            name.endswith(".label") and (column.view(np.uint32) >= len(classes)).any()
        ):
            raise ValueError(f"its {table} hold an impossible value")
        return column

    image = []
    for side in SIDES:
        counts, rows[side] = read(f"images.{side}", "i8"), len(columns[f"{side}.label"])
        if counts.min(initial=0) < 0 or sum(counts.tolist()) != rows[side]:
            raise ValueError(f"the columns of its {side} do not fit together")
        image.append(np.arange(len(images), dtype=np.int32).repeat(counts))
    digests = np.column_stack([read("images.predictions_digest", "u8"), read("images.truth_digest", "u8")])
    if not state["keep_boxes"]:
        catalogs = {"images": images, "classes_in_truth": classes, "all_classes": classes}
        return Kept(
            Matches.from_arrays(read, image[0], image[1], protocol=protocol, subsets=protocol.subsets, **catalogs),
            digests,
        )

    def annotations(index: int, name: str, **kinds: str) -> Annotations:
        side = SIDES[index]
        arrays = {key.rpartition(".")[2]: array for key, array in columns.items() if key.startswith(f"shapes.{side}.")}
        boxes = Boxes(np.ascontiguousarray(read(f"{side}.boxes", "f8", 4)), state["layouts"][index])
        shapes = protocol.geometry_type.from_arrays(boxes, arrays, lambda row: f"Row {row} of its {side}")
        own: Any = {key: read(f"{side}.{key}", kind) for key, kind in kinds.items()}
        return Annotations(
            source=name, images=images, classes=classes, image=image[index], shapes=shapes, has_ids=True, **own
        )

    area = {} if protocol.geometry_type.needs_only_boxes else {"area": "f8"}
    objects = annotations(1, "the truth", label="i4", area="f8", crowd="?", flagged="?")
    return Kept(checked_inputs(objects, annotations(0, "the predictions", label="i4", score="f8", **area)), digests)
