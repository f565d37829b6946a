"""The interface of a format: it is given a `Source`, says whether that is its own, and reads it as `Annotations`."""

import os
import re
import stat
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, Unpack

import numpy as np
from numpy.typing import NDArray

from deteval._system.arrays import Bools, Floats, Indices
from deteval._system.files import PathLike, as_path
from deteval.engine.catalog import Catalog, Id, Ids
from deteval.engine.data import GroundTruth, ImageLabels
from deteval.exceptions import InputError, excerpt
from deteval.geometry.base import GEOMETRIES, Geometry, RawShapes
from deteval.geometry.upright import UprightBoxes
from deteval.loaders.folders import NOT_LABELS, is_folder, list_images
from deteval.loaders.ids import catalog_of_names, locate_images
from deteval.loaders.options import PER_SIDE, Names, SourceOptions
from deteval.loaders.parsers.files import LINES_SUFFIXES, PARQUET_SUFFIXES, InputFile, entries, shard_paths, unreadable
from deteval.notes import Note

SWAPPED = "Are the arguments swapped? The truth comes first, then the predictions."
IGNORE_DIFFICULT = {"flagged": "ignore"}  # what VOC and DOTA mean by that mark
LABEL_SUFFIXES = (".xml", ".txt", ".json", ".csv")
UNSNIFFED = (".yaml", ".yml", *PARQUET_SUFFIXES)  # their suffix says all
SAMPLED_NAMES, SAMPLED_FILES, MAX_EMPTY_FILES = 2000, 3, 50  # of a folder


@dataclass(frozen=True, eq=False)
class Source:
    """One input and its options. Its properties describe a folder by the files that it mostly holds."""

    given: Any  # a path, or data in memory
    is_truth: bool
    options: SourceOptions
    threads: int = 1
    truth: GroundTruth | None = None  # that predictions will be joined to
    listed_images: Callable[[], Catalog] | None = None  # those of the option `images_from`

    @property
    def geometry(self) -> type[Geometry]:
        return GEOMETRIES[self.options.get("geometry") or UprightBoxes.name]

    @property
    def has_chosen_geometry(self) -> bool:
        """If not, a file that has only other shapes is refused, since the boxes around them are another measure."""
        return "geometry" in self.options

    @cached_property
    def extra_fields(self) -> tuple[str, ...]:
        names = self.options.get("fields") or ()
        return (names,) if isinstance(names, str) else tuple(names)

    def with_options(self, **options: Unpack[SourceOptions]) -> Self:
        return replace(self, options={**self.options, **options})

    def flag(self, option: str) -> str:
        """The command's flag for an option of this input: `--truth-format` or `--format`, say."""
        return "--" + "truth-" * (self.is_truth and option in PER_SIDE) + option.replace("_", "-")

    @property
    def role(self) -> str:
        return "the truth" if self.is_truth else "the predictions"

    @property
    def name(self) -> str:
        """What messages call it."""
        return str(self.path) if self.is_path else self.role

    # What it holds.

    @cached_property
    def is_path(self) -> bool:
        return isinstance(self.given, str | os.PathLike)

    @cached_property
    def path(self) -> Path:
        if not self.is_path:
            raise InputError(f"Cannot read {self.role} from {excerpt(self.given)}. This format needs a path.")
        return as_path(self.given)

    @cached_property
    def is_folder(self) -> bool:
        try:
            return self.is_path and stat.S_ISDIR(self.path.stat().st_mode)
        except (OSError, ValueError) as error:
            raise unreadable(self.given, error) from None

    @cached_property
    def file(self) -> InputFile:
        """Opened once only, since it may be a pipe."""
        return InputFile(self.given if self.is_path else self.path)  # which says that this format needs a path

    @cached_property
    def entries(self) -> list[str]:
        """The names in a folder."""
        return entries(self.path) if self.is_folder else []

    @cached_property
    def files_by_suffix(self) -> dict[str, list[str]]:
        """A sample of the files in a folder that may hold labels."""
        found = defaultdict(list)
        for name in self.entries[:: len(self.entries) // SAMPLED_NAMES + 1]:
            if (lower := name.lower()).endswith(LABEL_SUFFIXES) and lower not in NOT_LABELS:
                found[lower[lower.rindex(".") :]].append(name)
        return {suffix: found[suffix] for suffix in LABEL_SUFFIXES if suffix in found}

    @cached_property
    def shards(self) -> list[Path]:
        """The Parquet or JSON Lines files of a folder that is one table."""
        is_table = self.is_folder and not self.files_by_suffix.keys() & {".xml", ".txt"}
        return shard_paths(self.path) if is_table else []

    @cached_property
    def suffix(self) -> str:
        """In lower case. Data in memory has none."""
        if not self.is_folder:
            return self.path.suffix.lower() if self.is_path else ""
        if self.shards:
            return self.shards[0].suffix.lower()
        return max(self.files_by_suffix, key=lambda suffix: len(self.files_by_suffix[suffix]), default="")

    @property
    def file_names(self) -> list[str]:
        """Of the file, or of the folder's sampled files with that `suffix`."""
        if not self.is_folder:
            return [self.path.name] if self.is_path else []
        return [shard.name for shard in self.shards] or self.files_by_suffix.get(self.suffix, [])

    @cached_property
    def heads(self) -> list[bytes]:
        """The first bytes of the file, or of the folder's first few files that are not empty."""
        if not self.is_path or self.suffix in UNSNIFFED:
            return []
        if not self.is_folder:
            return [self.file.head]
        paths = (self.path / name for name in self.file_names[: None if self.shards else MAX_EMPTY_FILES])
        return list(islice(filter(None, (InputFile(path).head for path in paths if path.is_file())), SAMPLED_FILES))

    @property
    def head(self) -> bytes:
        return self.heads[0] if self.heads else b""

    @cached_property
    def first_line(self) -> bytes:
        return self.head.partition(b"\n")[0].partition(b"\r")[0].strip()

    @cached_property
    def syntax(self) -> Literal["json", "json lines", "xml", "text", ""]:
        """Empty for data in memory, for a folder without label files, and where the suffix says all."""
        if not self.file_names or self.suffix in UNSNIFFED:
            return ""
        head, line = self.head, self.first_line
        is_named_lines = self.file_names[0].lower().endswith(LINES_SUFFIXES)
        if not (head.startswith((b"{", b"[")) or self.suffix == ".json" or is_named_lines):
            return "xml" if self.suffix == ".xml" or head.startswith(b"<") else "text"
        has_more = line.endswith(b"}") and head[len(line) :].lstrip().startswith(b"{")
        is_lines = (is_named_lines or has_more) and not head.startswith(b"[") and b'"annotations"' not in line
        return "json lines" if is_lines else "json"

    @cached_property
    def only_file(self) -> "Source | None":
        """A folder's one file of annotations, if that is what it holds."""
        return replace(self, given=self.path / self.file_names[0]) if len(self.file_names) == 1 else None

    def subfolders(self) -> Iterator[set[str]]:
        """For the first few folders inside a folder that has no labels of its own: the suffixes and names in each."""
        for name in self.entries[:20] if not self.file_names else ():
            if is_folder(self.path / name):
                yield {inner.rpartition(".")[2].lower() for inner in entries(self.path / name)}

    # The sizes of its images.

    def known_sizes(self, images: Catalog, sizes: Floats | None = None) -> Floats:
        """(M, 2): each image's own `sizes`, or else what the options give, or else NaN."""
        sizes = images.image_sizes() if sizes is None else sizes
        if self.listed_images is not None and np.isnan(sizes).any():
            positions = locate_images(images, self.listed_images())
            is_filled = np.isnan(sizes[:, 0]) & (positions >= 0)
            sizes[is_filled] = self.listed_images().image_sizes()[positions[is_filled]]
        if "image_size" in self.options:
            sizes[np.isnan(sizes[:, 0])] = _one_size(self.options["image_size"])
        if (folder := self.options.get("images")) is not None and len(missing := np.flatnonzero(np.isnan(sizes[:, 0]))):
            from deteval.loaders.image_files import read_image_sizes

            present, names = list_images(folder), images.take(missing).labels()
            if not set(present).issuperset(names):
                positions = locate_images(images.take(missing), catalog_of_names(present))
                missing, names = missing[positions >= 0], [present[position] for position in positions[positions >= 0]]
            sizes[missing] = read_image_sizes(folder, names)
        return sizes

    def sizes_by_truth(self, images: Catalog) -> tuple[Floats, Bools]:
        """`known_sizes` for predicted images, where the ground truth's come first, and which images it lacks."""
        sizes, is_absent = images.image_sizes(), np.ones(len(images), bool)
        if self.truth is not None:
            positions = locate_images(images, self.truth.images, self.options.get("image_map"))
            is_absent = positions < 0
            in_truth = self.truth.images.image_sizes()[positions[~is_absent]]
            sizes[~is_absent] = np.where(np.isnan(in_truth), sizes[~is_absent], in_truth)
        return self.known_sizes(images, sizes), is_absent


def _one_size(size: object) -> NDArray[np.float64]:
    try:
        sides = np.array(re.split("[xX, ]+", size) if isinstance(size, str) else size, np.float64)
    except (TypeError, ValueError):
        sides = np.empty(0)
    if sides.shape != (2,) or not (np.isfinite(sides) & (sides > 0)).all():
        raise InputError(f"The image size is {excerpt(size)}. Give a width and a height, such as 640x480.")
    return sides


@dataclass(frozen=True, eq=False, kw_only=True)
class Annotations:
    """What a format found in a source, with a row for each box, in the source's order. `build` does the rest."""

    source: str
    images: Catalog
    classes: Catalog
    image: Indices  # -1 for an image that the source refers to but does not list
    label: Indices  # likewise
    shapes: RawShapes | Geometry  # a batch's shapes have been checked already, when it arrived
    score: Floats | None = None
    area: Floats | None = None  # NaN where it is not given
    crowd: Bools | None = None
    flagged: Bools | None = None
    ids: Ids | None = None
    records: NDArray[np.intp] | None = None
    fields: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    notes: tuple[Note, ...] = ()
    format: str = ""
    left_out: Mapping[str, int] = field(default_factory=dict)  # records that are no rows, by reason

    has_ids: bool = False  # whether the catalogs hold a program's ids, and not names that people typed
    lists_every_image: bool = False
    default_protocol: str = "coco"
    image_labels: ImageLabels | None = None
    keypoint_sigmas: tuple[float, ...] = ()
    ignore_class: Id | None = None  # its shapes are regions in which detections of every class are ignored
    counts_classes_from_one: bool = False
    default_rules: Mapping[str, Any] = field(default_factory=dict)
    unlabelled_images: tuple[str, ...] = ()
    first_frame: int | None = None  # if the images are the numbered frames of a video

    # What the layout of the folders gave.
    names: Names | None = None
    image_folder: PathLike | None = None
    split: Sequence[str] | None = None
    has_used_split: bool = False  # whether the option `split` has chosen the folder

    def __len__(self) -> int:
        return len(self.image)

    def take(self, is_kept: Bools, reason: str) -> Self:
        """Without some rows, which are accounted for under `reason`."""
        columns: dict[str, Any] = {
            name: value[is_kept] for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        fields = {name: column[is_kept] for name, column in self.fields.items()}
        columns.setdefault("records", np.flatnonzero(is_kept))
        columns["left_out"] = {**self.left_out, reason: self.left_out.get(reason, 0) + int((~is_kept).sum())}
        return replace(self, shapes=self.shapes.take(is_kept), fields=fields, **columns)


class Verdict(NamedTuple):
    """Whether a source is in a format, and why. One that is certain outranks one that is merely possible."""

    strength: int
    reason: str


def certain(reason: str) -> Verdict:
    return Verdict(2, reason)


def possible(reason: str) -> Verdict:
    """For a source that has the right syntax, and nothing that marks it as this format's. `read` finds any fault."""
    return Verdict(1, reason)


def ruled_out(reason: str) -> Verdict:
    return Verdict(0, reason)


class Format(NamedTuple):
    """A file format. Each is one module of `loaders.formats`."""

    name: str
    geometries: tuple[type[Geometry], ...] | None  # those that it holds; None if it can hold any
    sniff: Callable[[Source], Verdict]
    read: Callable[[Source], Annotations]
    write: Callable[[Any], Iterator[Note]] | None = None  # given an `Export`, it yields notes on what was lost
    other_names: tuple[str, ...] = ()  # that the option `format` accepts
    output_names: tuple[str, ...] = ()  # that `convert` accepts, if they are not `name`
    reads_folders: bool = False  # otherwise a folder stands for its only file, or for its shards
    for_predictions: str | None = None  # the format that its name means for predictions in text files
