"""What a format's `write` is given: the boxes, their units and names, and a safe place to write."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from deteval._system.files import as_path, move_in, replacing
from deteval.engine.data import GroundTruth, LabelledBoxes
from deteval.exceptions import InputError, counted, listing
from deteval.geometry.base import SIZE_OPTIONS
from deteval.geometry.boxes import Boxes, are_fractions
from deteval.loaders.ids import file_names, folders, stem
from deteval.loaders.source import Source
from deteval.notes import Note

_NOT_IN_FILE_NAMES = re.compile(r'[\x00-\x1f<>:"/\\|?*]|^\.|^$')


def safe_name(name: str) -> str:
    return _NOT_IN_FILE_NAMES.sub("_", name)


def _safe_folder(name: str) -> str:
    """Windows drops a dot or a space that ends a name, and so would merge two folders."""
    return re.sub(r"[. ]$", "_", safe_name(name))


@dataclass(frozen=True)
class Export:
    boxes: LabelledBoxes
    reference: GroundTruth | None  # the truth that predictions are joined to
    output: Path
    format: str
    source: Source  # whose options may give the sizes of the images
    overwrite: bool
    inputs: Sequence[Path]

    @property
    def truth(self) -> GroundTruth | None:
        """The boxes, if they are ground truth."""
        return self.boxes if isinstance(self.boxes, GroundTruth) else None

    @property
    def is_in_fractions(self) -> bool:
        own = self.boxes
        return own.geometry.needs_only_boxes and "width" not in own.images.fields and are_fractions(own.boxes.values)

    def sizes(self) -> NDArray[np.float64]:
        """(M, 2) for the images, NaN where unknown."""
        return self.source.known_sizes(self.boxes.images)

    def in_units(self, *, fractions: bool) -> Boxes:
        boxes = self.boxes.boxes
        if fractions == self.is_in_fractions:
            return boxes
        scale = np.tile(self.sizes_of_rows(fractions=fractions), 2)
        return Boxes(boxes.values / scale if fractions else boxes.values * scale, boxes.layout)

    def sizes_of_rows(self, *, fractions: bool = True) -> NDArray[np.float64]:
        """(N, 2), which a change of unit needs."""
        own, sizes = self.boxes, self.sizes()[self.boxes.image]
        if (known := own.shapes.image_sizes()) is not None:
            return known
        if np.isnan(sizes).any():
            lacking = own.images.take(np.unique(own.image[np.isnan(sizes[:, 0])])).labels()
            raise InputError(
                f"{self.format} has its boxes in {'fractions of the image' if fractions else 'pixels'}, and "
                f"{own.source} does not give the size of {listing(lacking, 3)}.\nPass {SIZE_OPTIONS}."
            )
        return sizes

    def stems(self) -> list[str]:
        """A path for each image's label file, without suffix. Folders are kept only if the names need them."""
        names = file_names(self.boxes.images)
        plain = [safe_name(stem(name)) for name in names]
        nested = ["/".join([*map(_safe_folder, folders(name)), own]) for name, own in zip(names, plain, strict=True)]
        for stems in plain, nested:
            if len(set(map(str.casefold, stems))) == len(stems):
                return stems
        raise InputError(f"Some images of {self.boxes.source} have the same name, so they cannot each have a file.")

    def losses(self, *, holds: Sequence[str]) -> Iterator[Note]:
        """One note on everything that the boxes have and that is not among `holds`."""
        boxes, truth, geometry = self.boxes, self.truth, self.boxes.geometry
        extra = [*boxes.fields, *(name for name in boxes.images.fields if name not in ("width", "height"))]
        unused = boxes.classes.take(np.bincount(boxes.label, minlength=len(boxes.classes)) == 0).labels()
        has_own_ids = boxes.images.names is not None and any(
            str(id_).lstrip("0") != stem(name).lstrip("0")
            for id_, name in zip(boxes.images.ids.tolist(), file_names(boxes.images), strict=True)
        )
        had: dict[str, object] = {
            geometry.name: not geometry.needs_only_boxes and f"{geometry.plural} (upright boxes remain)",
            "image ids": has_own_ids and "image ids (the file names remain)",
            "fields": extra and f"the fields {listing(extra)}",
        }
        if truth is not None:
            is_kept = geometry.name in holds and not (geometry.needs_only_boxes or geometry.measures_distance)
            own_areas = truth.shapes.areas if is_kept else truth.boxes.areas
            areas = np.count_nonzero(~np.isclose(truth.area, own_areas))
            usual_area = "the shape's own" if is_kept else "width times height"
            had |= {
                "sizes": not np.isnan(boxes.images.image_sizes()).all() and "the images' sizes",
                "unused classes": unused and f"classes with no box ({listing(unused, 3)})",
                "areas": areas and f"the {counted(areas, 'area')} other than {usual_area}",
                "difficult": truth.flagged.any() and f"the difficult marks of {counted(truth.flagged.sum(), 'box')}",
                "negative lists": truth.default_protocol == "lvis" and "LVIS's lists of checked classes",
                "verified labels": truth.default_protocol == "openimages"
                and truth.image_labels
                and "the verified labels",
                "group-of": truth.default_protocol == "openimages" and truth.crowd.any() and "the meaning of group-of",
                "hierarchy": truth.hierarchy and "the class hierarchy",
            }
        if lost := [str(text) for key, text in had.items() if text and key not in holds]:
            yield Note("not-written", f"{self.format} cannot hold {'; '.join(lost)}.")

    def new_file(self) -> AbstractContextManager[Path]:
        self._check(self.output)
        return replacing(self.output)

    def write_folder(self, files: Mapping[str, str], suffix: str) -> None:
        """Write texts by their paths in the output folder. What is there under other top-level names stays.

        Only label files, which end in `suffix`, are ever removed, and not those of another split.
        """
        tops = sorted({name.partition("/")[0] for name in files})
        written = {self.output / inner for inner in {name.rpartition("/")[0] for name in files}}
        for top in tops:
            self._check(self.output / top)
            for path in (self.output / top).rglob("*"):
                is_replaced = (path.suffix == suffix and path.parent in written) or path.name == ".DS_Store"
                if not is_replaced and not path.is_dir():
                    raise InputError(f"Replacing {self.output / top} would remove {path}. Choose another folder.")
        import shutil  # here, since every run imports the formats and few write one
        from tempfile import mkdtemp

        try:
            self.output.mkdir(parents=True, exist_ok=True)
            draft = Path(mkdtemp(prefix=".", dir=self.output))
            try:
                _fill(draft, files)
                move_in(draft, self.output, tops)
            finally:
                shutil.rmtree(draft)
        except OSError as error:
            raise InputError(f"Cannot write {self.output}: {error.strerror}.") from None

    def _check(self, target: Path) -> None:
        if not os.path.lexists(target):
            return
        whole = target.resolve()
        read = [Path(boxes.source) for boxes in (self.boxes, self.reference) if boxes is not None]
        for given in filter(os.path.exists, map(as_path, [*self.inputs, *read])):
            path = given.resolve()
            names_its_neighbours = given in read and path.suffix.lower() in (".yaml", ".yml", ".txt") and whole.is_dir()
            if path.is_relative_to(whole) or whole.is_relative_to(path.parent if names_its_neighbours else path):
                raise InputError(f"Writing {target} would replace an input, or part of one. Give another output.")
        if not self.overwrite:
            raise InputError(f"{target} exists. Pass --overwrite to replace it.")


def _fill(folder: Path, files: Mapping[str, str]) -> None:
    for inner in {name.rpartition("/")[0] for name in files}:
        (folder / inner).mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        if not name.endswith("/"):
            (folder / name).write_bytes(text.encode(errors="backslashreplace"))


def lines_by_group(lines: Sequence[str], group: NDArray[np.int32], groups: int) -> list[str]:
    """The lines of each group as one text, in their order."""
    parts: list[list[str]] = [[] for _ in range(groups)]
    for line, index in zip(lines, group.tolist(), strict=True):
        parts[index].append(line)
    return list(map("".join, parts))


def numeral(value: float) -> str:
    """Every digit, and no ".0", which readers of whole pixels refuse."""
    return repr(value).removesuffix(".0")
