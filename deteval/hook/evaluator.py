"""`Evaluator`: exact mAP from batches."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self, Unpack, cast

import numpy as np

from deteval._system.arrays import Bools
from deteval._system.parallel import thread_count
from deteval.checks.notes import with_notes
from deteval.engine.catalog import Catalog, Id, concat_ids, id_array
from deteval.engine.data import GroundTruth, Inputs
from deteval.engine.matching import match, overlap_of
from deteval.engine.prepare import protocol_for, with_ancestors
from deteval.engine.protocol import Protocol
from deteval.engine.result import Result, score
from deteval.exceptions import InputError, counted, excerpt, unknown_choice
from deteval.geometry.base import batch_options
from deteval.geometry.batch import PREDICTIONS, TARGETS, BatchOptions
from deteval.geometry.boxes import box_format_of
from deteval.geometry.rotated import ANGLES
from deteval.hook.batch import Batch, BatchReader
from deteval.hook.misreading import warn_of_misreading
from deteval.hook.pickles import PICKLE_VERSION, truth_from_plain, truth_to_plain, upgraded
from deteval.hook.state import Kept, decode, encode
from deteval.hook.truth_file import TruthFile
from deteval.loaders import TruthSource, load_truth
from deteval.loaders.join import note_unknown_classes
from deteval.loaders.options import DataSetOptions, EvaluatorOptions, TruthFormatOptions, parse_options
from deteval.notes import Note

FILE_OPTIONS = {*TruthFormatOptions.__annotations__, *DataSetOptions.__annotations__} - {
    "truth_box_format",
    "truth_angles",
    "geometry",
}
MATCHED_TOGETHER = 12_000  # boxes and images: small batches wait for each other, since a call has a fixed cost


class Evaluator:
    """Scores a detector batch by batch, and gives the result that `evaluate` gives for the same boxes.

    Args:
        truth: A ground-truth file, to use in place of targets. Only the images that are seen are scored.
        box_format: Of the predictions, and of the targets unless `truth_box_format` is given. Files and result
            objects keep their own layout.
        angles: Likewise with `truth_angles`, for rotated boxes: "radians" (clockwise), "degrees", "degrees-ccw", ...
        names: What to call the classes, as a list or by id. Classes need not be declared.
        keep_boxes: Keep the boxes and shapes, for the analyses and images that need them.
        **options: As for `evaluate` (docs/options.md): `protocol` and its rules, `geometry` and `threads`. With
            `truth`, also `class_map` and the options that say how to read that file.

    Raises:
        InputError: An option is unknown or has no meaning here, or the ground truth cannot be read.

    >>> metric = Evaluator()
    >>> metric.update(
    ...     [{"boxes": [[10, 10, 60, 51]], "scores": [0.9], "labels": [7]}],
    ...     [{"boxes": [[10, 10, 60, 60]], "labels": [7], "image_id": 1}],
    ... )
    >>> round(metric.compute().metrics["mAP"], 3)
    0.7
    """

    __module__ = "deteval"  # so that pickles name the public class

    def __init__(
        self,
        truth: TruthSource | None = None,
        *,
        box_format: str = "xyxy",
        angles: str | None = None,
        names: Sequence[str] | Mapping[Any, str] | None = None,
        keep_boxes: bool = False,
        **options: Unpack[EvaluatorOptions],
    ) -> None:
        parsed = parse_options(options, EvaluatorOptions)
        given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
        if truth is None:
            if "class_map" in given:
                raise InputError("class_map maps to the classes of truth=. Without that, give labels that agree.")
            for name in given.keys() & FILE_OPTIONS:
                raise InputError(f"{name} says how to read a ground-truth file. Give one with truth=, or leave it out.")
            loaded = load_truth({"annotations": []}, geometry=parsed.truth.get("geometry"), threads=1)
        elif names is not None:
            raise InputError("The classes take their names from truth=. To renumber predictions, use class_map=.")
        else:
            loaded = load_truth(truth, threads=parsed.threads, **cast(Any, parsed.truth))
        protocol = protocol_for(loaded, parsed.protocol, parsed.rules)
        loaded = with_ancestors(loaded) if protocol.hierarchy else loaded
        own = {name: given.get(name) for name in ("truth_box_format", "truth_angles", "class_map", "threads")}
        own |= {"box_format": box_format, "angles": angles, "names": _names_by_id(names)}
        self._set_up(protocol, None if truth is None else loaded, keep_boxes, own)

    def _set_up(self, protocol: Protocol, truth: GroundTruth | None, keep_boxes: bool, options: dict[str, Any]) -> None:
        self.protocol, self.keep_boxes, self._options = protocol, keep_boxes, options
        self._file = None if truth is None else TruthFile(truth, options["class_map"])
        box_format, angles = options["box_format"], options["angles"]
        self._reader = BatchReader(
            protocol.geometry_type,
            self._batch_options(PREDICTIONS, box_format, angles),
            self._batch_options(TARGETS, options["truth_box_format"] or box_format, options["truth_angles"] or angles),
            self._file,
        )
        if truth is not None:  # raises now what matching would refuse in the file only later
            overlap_of(truth, self._no_inputs().predictions, protocol)
        self.reset()

    def _batch_options(self, role: str, box_format: str, angles: str | None) -> BatchOptions:
        geometry, layout = self.protocol.geometry_type, box_format_of(box_format)
        if angles is not None and not geometry.takes_angles:
            raise InputError('Only rotated boxes have angles. Make the Evaluator with geometry="rotated".')
        if angles not in (None, *ANGLES):
            raise unknown_choice("angle convention", angles, ANGLES)
        if layout.is_normalised and geometry.takes_angles:
            raise InputError(f"box_format is {layout.name}, but rotated boxes must be in pixels. Scale them first.")
        sigmas, threads = self.protocol.keypoint_sigmas, self._options["threads"]
        return batch_options(
            geometry, role, box_format=layout.name, angles=angles, keypoint_sigmas=sigmas, threads=threads
        )

    def reset(self) -> None:
        """Forget every image, as at the start of an epoch."""
        self._kept: list[Kept] = []

        self._waiting: list[Batch] = []
        self._waiting_rows = 0
        self._digests: dict[str, tuple[int, int] | None] = {}  # of each image seen; None while it waits
        self._has_ids: bool | None = None
        self._notes: tuple[Note, ...] = ()

    @property
    def images_seen(self) -> int:
        return len(self._digests)

    def __repr__(self) -> str:
        return f"<Evaluator under {self.protocol.name}: {counted(self.images_seen, 'image')} seen>"

    def update(self, predictions: Any, targets: Any = None, *, image_ids: Any = None) -> None:
        """Add a batch; docs/training.md lists the forms that it may have. After an error, nothing was added.

        Image ids come from `image_ids`, or from "image_id" in the targets or the predictions. With them, an
        identical repeat of an image counts once, and the order of the batches does not matter.

        Args:
            predictions: For each image a dictionary of "boxes", "scores" and "labels", or a result object.
            targets: For each image a dictionary of "boxes" and "labels". Not needed with `truth=`.
            image_ids: An id for each image.

        Raises:
            InputError: The batch is malformed or holds NaN, or repeats an image with other boxes.
        """
        batch = self._reader.read(predictions, targets, image_ids, len(self._digests))
        if not batch.ids:
            return
        if self._has_ids not in (None, batch.has_ids):
            had = "had ids, and this one has none" if self._has_ids else "had no ids, and this one has"
            raise InputError(f'The earlier batches {had}. Give an "image_id" for each image always, or never.')
        keys = dict.fromkeys(map(str, batch.ids))
        if len(keys) < len(batch.ids) or not self._digests.keys().isdisjoint(keys):
            self._match_waiting()
            self._keep(self._without_repeats(self._matched(self._reader.inputs([batch]))))
        else:
            if self._waiting and batch.conventions != self._waiting[0].conventions:
                self._match_waiting()
            self._waiting.append(batch)
            self._digests |= keys
            self._waiting_rows += (
                len(batch.ids) + len(batch.predictions.labels) + len(batch.targets.labels if batch.targets else ())
            )
        self._has_ids = batch.has_ids
        if self._waiting_rows >= MATCHED_TOGETHER:
            self._match_waiting()

    def compute(self) -> Result:
        """The result so far. It may be called at any time, and more batches may follow."""
        kept = self._all_kept()
        truth, images, notes = None, kept.images, self._notes
        if self._file:
            truth = self._file.truth.take_images(self._file.truth.images.locate(images.ids))
            images, classes = truth.images, truth.classes
            is_unknown = classes.locate(kept.classes.ids) < 0
            all_classes = classes.followed_by(kept.classes.take(is_unknown).sorted())
            notes = (*truth.notes, *_notes_on_file(kept, self._file.truth, is_unknown), *notes)
        else:
            classes = all_classes = _with_names(kept.classes, self._options["names"])

        if isinstance(kept.table, Inputs):
            truth = replace(
                kept.table.truth.of_classes(classes) if truth is None else truth,
                images=images,
                notes=notes,
            )
            predictions = replace(kept.table.predictions.of_classes(all_classes), images=images)
            return with_notes(score(truth, predictions, self.protocol, self._threads))
        labels = truth.image_labels if truth is not None and self.protocol.federated else None
        matches = replace(kept.table.on_classes(classes, all_classes), images=images, image_labels=labels)
        return with_notes(Result.of(matches, self._threads, input_notes=notes, truth_digests=kept.digests[:, 1]))

    def merge(self, other: "Evaluator") -> Self:
        """Add another evaluator's images, and return this one. An image that both saw keeps its outcome here."""
        if not isinstance(other, Evaluator):
            raise InputError(f"merge takes one Evaluator, not {excerpt(other)}.")
        self._add(other._all_kept(), other.protocol, other._details())
        return self

    def state_dict(self) -> dict[str, Any]:
        """Everything seen so far, as versioned plain values. The truth file is not among them."""
        return encode(self._all_kept(), self.protocol, **self._details())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume from `state_dict`. This evaluator must have been made with the same protocol and truth."""
        kept, protocol = decode(state)
        self._check_fit(protocol, state)
        self.reset()
        self._add(kept, protocol, state)

    def __copy__(self) -> Self:
        """It shares the ground truth and the tables, which never change, and goes on by itself."""
        copied = object.__new__(type(self))
        vars(copied).update(
            vars(self), _kept=list(self._kept), _waiting=list(self._waiting), _digests=dict(self._digests)
        )
        return copied

    def __getstate__(self) -> dict[str, Any]:
        truth = self._file and truth_to_plain(self._file.truth)
        return {"format_version": PICKLE_VERSION, "options": self._options, "truth": truth, "state": self.state_dict()}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        pickled = upgraded(pickled)
        state, truth = pickled["state"], pickled["truth"] and truth_from_plain(pickled["truth"])
        self._set_up(Protocol(**state["protocol"]), truth, state["keep_boxes"], pickled["options"])
        self.load_state_dict(state)

    @property
    def _threads(self) -> int:
        return thread_count(self._options["threads"])

    def _no_inputs(self) -> Inputs:
        return self._reader.inputs([self._reader.read([], [], None, 0)])

    def _matched(self, inputs: Inputs) -> Kept:
        return Kept.of(inputs, None if self.keep_boxes else match(*inputs, self.protocol, self._threads))

    def _match_waiting(self) -> None:
        if self._waiting:
            inputs, is_first = self._reader.inputs(self._waiting), not self._kept
            self._keep(self._matched(inputs))
            self._waiting, self._waiting_rows = [], 0
            if is_first:
                self._notes = warn_of_misreading(*inputs, self.protocol, self._file)

    def _keep(self, kept: Kept) -> None:
        if len(kept.images):
            self._kept.append(kept)

            self._digests |= kept.digests_by_id()

    def _without_repeats(self, kept: Kept) -> Kept:
        new: dict[str, int] = {}
        pairs = list(map(tuple, kept.digests.tolist()))
        for position, id_ in enumerate(kept.images.ids.tolist()):
            before = self._digests.get(str(id_)) or pairs[new.setdefault(str(id_), position)]
            if before != pairs[position]:
                raise InputError(
                    f"Image {excerpt(id_)} was already seen, with other "
                    f"{'targets' if before[1] != pairs[position][1] else 'predictions'}.\n"
                    "Call reset() between epochs, and give each image its own id."
                )
        return kept.take_images(np.array(list(new.values()), np.intp))

    def _all_kept(self) -> Kept:
        """Everything seen so far, with the images sorted by id."""
        self._match_waiting()
        nothing = self._matched(self._no_inputs())  # whose catalogs differ from any other's, so that all get sorted
        whole = Kept.concat([*self._kept, nothing], self._threads)
        self._kept = [whole.compact()] if self._kept else []
        return whole

    def _details(self) -> dict[str, Any]:
        return {
            "keep_boxes": self.keep_boxes,
            "has_ids": self._has_ids,
            "truth_digest": self._file and self._file.digest,
            "notes": [note.to_dict() for note in self._notes],
        }

    def _check_fit(self, protocol: Protocol, details: Mapping[str, Any]) -> None:
        differences = [rule for rule, value in vars(protocol).items() if getattr(self.protocol, rule) != value]
        differences += ["keep_boxes"] * (details.get("keep_boxes") != self.keep_boxes)
        differences += ["truth"] * (details.get("truth_digest") != self._details()["truth_digest"])
        if differences:
            raise InputError(f"The two evaluators differ in {', '.join(differences)}. Make both with the same options.")

    def _add(self, kept: Kept, protocol: Protocol, details: Mapping[str, Any]) -> None:
        self._check_fit(protocol, details)
        if not len(kept.images):
            return
        if self._has_ids not in (None, details.get("has_ids")):
            raise InputError("One evaluator was given image ids and the other was not. Give them to both.")
        self._match_waiting()
        if not details.get("has_ids"):
            kept = kept.with_image_ids(np.arange(len(kept.images)) + self.images_seen)
        new = []
        for position, (key, (_, digest)) in enumerate(kept.digests_by_id().items()):
            if (before := self._digests.get(key)) is None:
                new.append(position)
            elif before[1] != digest:
                raise InputError(
                    f"Both evaluators saw an image {key}, with different targets. Ids must be those of the whole "
                    "data set, not counted afresh on each rank."
                )
        self._keep(kept.take_images(np.array(new, np.intp)))
        self._has_ids = bool(details.get("has_ids"))
        self._notes = self._notes or tuple(Note(note["code"], note["message"]) for note in details.get("notes", ()))


def _names_by_id(names: Sequence[str] | Mapping[Any, str] | None) -> dict[Id, str] | None:
    if names is None:
        return None
    if isinstance(names, str) or not np.iterable(names):
        raise InputError(f"names is {excerpt(names)}; give a list of class names, or a dictionary by id.")
    by_id: dict[Any, Any] = dict(names.items() if isinstance(names, Mapping) else enumerate(names))
    if all(isinstance(name, int) for name in by_id.values()) and all(isinstance(id_, str) for id_ in by_id):
        by_id = {id_: name for name, id_ in by_id.items()}  # a label2id
    return dict(zip(id_array(by_id).tolist(), map(str, by_id.values()), strict=True))


def _with_names(classes: Catalog, names: Mapping[Id, str] | None) -> Catalog:
    """The classes that were seen and those that were named, sorted."""
    if names is None:
        return Catalog(classes.ids).sorted()
    return Catalog(
        concat_ids([classes.ids, id_array(names)]), np.array([*[None] * len(classes), *names.values()], object)
    ).sorted()


def _notes_on_file(kept: Kept, truth: GroundTruth, is_unknown: Bools) -> Iterator[Note]:
    if len(kept.images) < len(truth.images):
        yield Note("subset", source=truth.source, images=len(kept.images), all_images=len(truth.images))
    if is_unknown.any():
        counts = np.bincount(kept.rows()[0].label, minlength=len(is_unknown))[is_unknown]
        yield from note_unknown_classes(truth.source, Catalog(kept.classes.ids[is_unknown]), counts)
