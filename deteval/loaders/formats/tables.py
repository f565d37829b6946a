"""A table with a row for each box, Open Images' CSV files among them. A row without a box is a background image."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from deteval._system.arrays import Floats, Indices
from deteval._system.parallel import MIN_ROWS, run_all
from deteval.engine.catalog import Catalog, Ids, id_array
from deteval.engine.data import GroundTruth, Predictions
from deteval.exceptions import InputError, excerpt, listing, unknown_choice
from deteval.geometry import RotatedBoxes
from deteval.geometry.base import RawShapes, advice
from deteval.geometry.boxes import NORMALISED, are_fractions
from deteval.geometry.upright import UprightBoxes
from deteval.loaders.drawing import rotated_shapes
from deteval.loaders.export import Export
from deteval.loaders.formats.text import (
    SPACED_NUMBERS,
    TELLING,
    YOLO_BOXES,
    are_plainly_corners,
    count_crossed_and_close,
    count_misfits,
    sampled_boxes,
)
from deteval.loaders.ids import classes_of
from deteval.loaders.parsers.files import PARQUET_SUFFIXES
from deteval.loaders.source import SWAPPED, Annotations, Format, Source, Verdict, certain, possible, ruled_out
from deteval.notes import Note
from deteval.output.table import plain, spreadsheet_cell

ONLY_CLASS = "object"
ROUNDED_SAMPLE = 1000  # ids
VIDEO_COLUMNS = ("video video_id video_name sequence sequence_id seq clip", "camera camera_id cam cam_id")

CORNERS = ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4")

# What each column may be called. Letter case, spaces and punctuation do not matter.
USUAL_NAMES = {
    "image": "image_id img_id image img frame frame_id",
    "file_name": "file_name image_name image_path image_file file path",
    "class": "category_id class_id label_id class label category cls",
    "class_name": "class_name category_name label_name name",
    "score": "score confidence conf probability prob",
    "xmin": "xmin x1 left xtl x0 bbox_xmin bbox_x1 bb_left bbox_left",
    "ymin": "ymin y1 top ytl y0 bbox_ymin bbox_y1 bb_top bbox_top",
    "xmax": "xmax x2 right xbr bbox_xmax bbox_x2",
    "ymax": "ymax y2 bottom ybr bbox_ymax bbox_y2",
    "x": "x bbox_x box_x",
    "y": "y bbox_y box_y",
    "cx": "cx xc x_center x_centre center_x centre_x",
    "cy": "cy yc y_center y_centre center_y centre_y",
    "width": "bbox_width box_width bb_width bbox_w box_w w width",
    "height": "bbox_height box_height bb_height bbox_h box_h h height",
    "bbox": "bbox box",
    **{name: name for name in CORNERS},
    "angle": "angle rotation theta angle_deg angle_degrees degrees angle_rad angle_radians radians",
    "area": "area",
    "crowd": "iscrowd crowd is_group_of",
    "difficult": "difficult ignore",
    "image_width": "image_width img_width",
    "image_height": "image_height img_height",
}
BOX_COLUMNS = (
    ("corners", CORNERS),
    ("xyxy", ("xmin", "ymin", "xmax", "ymax")),
    ("cxcywh", ("cx", "cy", "width", "height")),
    ("xywh", ("xmin", "ymin", "width", "height")),
    ("xywh", ("x", "y", "width", "height")),
    ("xywh", ("bbox",)),
)

HOLDS = ("image ids", "fields", "sizes", "areas", "difficult", "group-of", RotatedBoxes.name)
OUTPUT_COLUMNS = {
    "xywh": ("x", "y", "width", "height"),
    "xyxy": ("xmin", "ymin", "xmax", "ymax"),
    "cxcywh": ("cx", "cy", "width", "height"),
}

if TYPE_CHECKING:
    from deteval.loaders.parsers.table import Sheet


def sniff(source: Source) -> Verdict:
    if not source.is_path:
        is_frame = any(hasattr(type(source.given), name) for name in ("columns", "__arrow_c_stream__"))
        return certain("it is a data frame") if is_frame else ruled_out("it is not a data frame")
    if source.suffix in PARQUET_SUFFIXES:
        return certain("it is Parquet")
    if source.syntax == "json lines":
        return possible("it is JSON Lines")
    if source.syntax != "text" or (
        source.suffix == ".txt" and (not source.head or SPACED_NUMBERS.search(source.first_line))
    ):
        return ruled_out("it is not text with a header")
    return possible("it is delimited text")


def read(source: Source) -> Annotations:
    from deteval.loaders.parsers.table import read_table  # which imports Arrow

    sheet = read_table(
        source.file if source.syntax and not source.is_folder else source.given, source.role, threads=source.threads
    )
    columns, box_format, box_columns = choose_columns(sheet, source)
    images, image = _catalog(sheet, columns.get("image"), columns.get("file_name"))
    _check_not_rounded(images, sheet.source)
    images, image = _frames_by_video(sheet, columns, source) or (images, image)
    fields = {name: sheet.values(name) for name in source.extra_fields if sheet.find(name)}
    of_images = {name: _of_first(column, image, images) for name, column in fields.items()}
    of_images = {name: column for name, column in of_images.items() if _describes_images(fields[name], column, image)}
    sides = {side: columns[f"image_{side}"] for side in ("width", "height") if f"image_{side}" in columns}
    if len(sides) == 2:
        of_images |= {
            side: _of_first(sheet.numbers(name, optional=True), image, images) for side, name in sides.items()
        }
    images = Catalog(images.ids, images.names, of_images)
    is_background = sheet.is_empty(box_columns[0])
    if is_background.any():
        is_background = np.logical_and.reduce([sheet.is_empty(name) for name in box_columns])
        sheet, image = sheet.take(~is_background), image[~is_background]

    if len(box_columns) == 1:
        values = sheet.vectors(box_columns[0], 4)
    else:
        values = np.column_stack(run_all(sheet.numbers, box_columns, source.threads if len(sheet) > MIN_ROWS else 1))
    notes, left_out = _notes_on_spelling(images, sheet.source), {}
    if source.is_truth and not values[:, -1].all() and (is_placeholder := np.count_nonzero(values, axis=1) == 0).any():
        sheet, image, values = sheet.take(~is_placeholder), image[~is_placeholder], values[~is_placeholder]
        left_out["four zeros"] = count = int(is_placeholder.sum())
        notes += (Note("placeholder-boxes", source=sheet.source, count=count),)
    is_normalised = are_fractions(values)
    shapes = _rotated(sheet, columns, values, box_format, source) or RawShapes(values, box_format)
    if box_format == "xywh" and "box_format" not in source.options:
        (check_corner_columns if is_normalised else _check_not_corners)(values, sheet.source, source)
    if "class" in columns or "class_name" in columns:
        classes, label = _catalog(sheet, columns.get("class"), columns.get("class_name"))
        if "class" not in columns and not source.is_truth:  # a column of names holds names, even if they are digits
            classes = replace(classes, names=_texts(classes.ids))
    else:
        check_class_column(sheet, columns, source)
        classes, label = only_class(source.truth, sheet.source), np.zeros(len(sheet), np.int32)
    if not source.is_truth and "score" not in columns:
        raise no_column(sheet, "the score", "score=NAME", source, f" {SWAPPED}")
    about_truth = columns if source.is_truth else {}
    crowd = sheet.flags(columns["crowd"]) if "crowd" in about_truth else None
    has_groups = crowd is not None and crowd.any() and columns["crowd"] == sheet.find("is_group_of")
    return Annotations(
        source=sheet.source,
        images=images,
        classes=classes,
        image=image,
        label=label,
        shapes=replace(shapes, box_format=shapes.box_format + NORMALISED * is_normalised),
        score=None if source.is_truth else sheet.numbers(columns["score"]),
        area=sheet.numbers(columns["area"], optional=True) if "area" in about_truth and not is_normalised else None,
        crowd=crowd,
        flagged=sheet.flags(columns["difficult"]) if "difficult" in about_truth else None,
        fields={name: sheet.values(name) for name in fields if name not in of_images},
        notes=notes,
        left_out=left_out,
        default_protocol="openimages" if has_groups else "coco",
    )


def _describes_images(column: NDArray[Any], of_images: NDArray[Any], image: Indices) -> bool:
    """Whether a column varies only from image to image, and there are enough rows to tell."""
    repeated = of_images[image]
    return len(image) > len(of_images) and bool(((repeated == column) | (repeated != repeated)).all())


def _check_not_rounded(images: Catalog, name: str) -> None:
    for id_ in images.ids[:ROUNDED_SAMPLE].tolist() if images.ids.dtype == object else ():
        if re.fullmatch(r"\d(?:[.,]\d{1,9})?E\+\d\d", str(id_)):
            raise InputError(
                f"{name} has the image {excerpt(id_)}: a spreadsheet has rounded a long id, which merges images. "
                "Export the table again, with that column as text."
            )


def _frames_by_video(sheet: "Sheet", columns: Mapping[str, str], source: Source) -> tuple[Catalog, Indices] | None:
    """Images called "video:frame", if frame numbers repeat from one video or camera to the next."""
    keys = [key for names in VIDEO_COLUMNS if (key := sheet.find(*names.split()))]
    if not keys or "frame" not in columns.get("image", "").lower() or "file_name" in columns:
        return None
    parts = [sheet.ids(name) for name in (*keys, columns["image"])]
    distinct, image = np.unique(np.column_stack([part.positions for part in parts]), axis=0, return_inverse=True)
    names = id_array(
        ":".join(str(part.ids[index]) for part, index in zip(parts, row, strict=True)) for row in distinct.tolist()
    )
    are_in_truth = source.truth is not None and (source.truth.images.locate(names) >= 0).any()
    if len(distinct) == len(parts[-1].ids) and not are_in_truth:
        return None
    return Catalog(names, names), image.ravel().astype(np.int32)


def _rotated(
    sheet: "Sheet", columns: Mapping[str, str], values: Floats, box_format: str, source: Source
) -> RawShapes | None:
    """Four corners, or a centre and a size with an angle."""

    def where(row: int) -> str:
        return f"{sheet.place(row)}: the box"

    if box_format == "corners":
        if not source.has_chosen_geometry and len(sheet):
            raise InputError(f"{where(0)} has four corners.\n{advice('rotated', 'box')}")
        return rotated_shapes(values, where, source)
    if (name := columns.get("angle")) is None or not len(sheet):
        return None
    if source.geometry.needs_only_boxes:
        angles = sheet.values(name)
        if box_format == "xyxy" or angles.dtype == object or not (is_rotated := angles % 180.0 > 0).any():
            return None
        if not source.has_chosen_geometry:
            raise InputError(
                f'{sheet.place(int(is_rotated.argmax()))}: "{name}" says that the box is rotated.\n'
                f"{advice('rotated', 'box')} If the column means something else, pass --fields {name}."
            )
    if box_format != "cxcywh" or are_fractions(values):
        raise InputError(
            f'{sheet.source} has the angle "{name}", which needs the centre and the size of each box, in pixels.\n'
            f"If x and y are the centre, pass {source.flag('columns')} cx=x,cy=y. Otherwise give four corners."
        )
    unit = "degrees" if "deg" in name.lower() else "radians" if "rad" in name.lower() else None
    return rotated_shapes(np.column_stack([values, sheet.numbers(name)]), where, source, unit)


def _notes_on_spelling(images: Catalog, source: str) -> tuple[Note, ...]:
    names = images.ids.tolist() if images.ids.dtype == object else []
    if len(set(map(str.lower, names))) == len(names):
        return ()
    counts = Counter(map(str.lower, names))
    return (Note("image-spellings", source=source, names=[name for name in names if counts[name.lower()] > 1]),)


def only_class(truth: GroundTruth | None, source: str) -> Catalog:
    """The class of boxes that name none: the one that the truth has objects of."""
    if truth is None or not len(truth):
        return classes_of(id_array([ONLY_CLASS]))
    present = truth.classes.take(np.unique(truth.label[~truth.crowd]))
    if len(present) > 1:
        raise InputError(f"{source} gives no classes, and {truth.source} has several: {listing(present.labels())}.")
    return present if len(present) else truth.classes.take(truth.label[:1])


def _catalog(sheet: "Sheet", id_column: str | None, name_column: str | None) -> tuple[Catalog, Indices]:
    """From a column of ids, a column of names, or both. Ids that are texts serve as names."""
    ids, positions = sheet.ids(id_column or name_column or "")
    if not (id_column and name_column):
        has_word_names = ids.dtype == object or (name_column is not None and "file" in name_column.lower())
        return Catalog(ids, _texts(ids) if has_word_names else None), positions
    if sheet.is_empty(name_column).any():
        return Catalog(ids), positions
    names, name_positions = sheet.ids(name_column)
    first = _of_first(name_positions, positions, Catalog(ids))
    if (is_other := first[positions] != name_positions).any():
        row = int(np.argmax(is_other))
        raise InputError(
            f'{sheet.place(row)}: "{id_column}" {excerpt(ids[positions[row]])} is called both '
            f"{excerpt(names[first[positions[row]]])} and {excerpt(names[name_positions[row]])}. Correct it, or "
            "choose one column with --columns or --truth-columns."
        )
    return Catalog(ids, _texts(names[first])), positions


def _texts(ids: Ids) -> Ids:
    return ids if ids.dtype == object else ids.astype(str).astype(object)


def _of_first(column: NDArray[Any], positions: Indices, catalog: Catalog) -> NDArray[Any]:
    """Each entry's value in the first row that refers to it."""
    values = np.zeros(len(catalog), column.dtype)
    values[positions[::-1]] = column[::-1]
    return values


def choose_columns(sheet: "Sheet", source: Source) -> tuple[dict[str, str], str, list[str]]:
    """The table's name for each column that it has, the format of its boxes, and their columns."""
    mapped = dict(source.options.get("columns") or {})
    for role, name in mapped.items():
        if role not in USUAL_NAMES:
            raise unknown_choice("kind of column", role, USUAL_NAMES)
        if (found := sheet.find(str(name)) if name else "") is None:
            raise InputError(f"{sheet.source} has no column {excerpt(name)}. It has {listing(sheet.names, 20)}.")
        mapped[role] = found
    usual = {role: sheet.find(*names.split()) for role, names in USUAL_NAMES.items() if role not in mapped}
    if not all(mapped.get(role) or usual.get(role) for role in CORNERS):
        usual |= dict.fromkeys(CORNERS)
    if usual.get("angle") in map(sheet.find, source.extra_fields) and source.geometry.needs_only_boxes:
        usual["angle"] = None
    if sheet.find("x0") and sheet.find("x1") and not sheet.find("x2"):
        usual |= {
            "xmin": sheet.find("x0"),
            "ymin": sheet.find("y0"),
            "xmax": sheet.find("x1"),
            "ymax": sheet.find("y1"),
        }
    if sheet.find("category_id", "class_id", "label_id"):
        usual["class_name"] = usual.get("class_name") or sheet.find("class", "label", "category")
    for first, second in ("image", "file_name"), ("class", "class_name"):
        if first in mapped or second in mapped:
            usual |= {first: None, second: None}
    columns = {role: name for role, name in usual.items() if name and name not in mapped.values()} | mapped
    columns = {role: name for role, name in columns.items() if name}
    if sum(name[:1].isdigit() for name in sheet.names) > 3 and not mapped:
        raise InputError(f"{sheet.source} has no header. Add one, or pass {source.flag('format')} mot for a MOT file.")
    if "image" not in columns and "file_name" not in columns:
        raise no_column(sheet, "the image", "image=NAME", source)

    choices = [choice for choice in BOX_COLUMNS if all(role in columns for role in choice[1])]
    if not choices:
        raise no_column(sheet, "the boxes", "xmin=NAME,ymin=NAME,xmax=NAME,ymax=NAME", source)
    box_format, roles = max(choices, key=lambda choice: len(mapped.keys() & choice[1]))
    box_columns = [columns[role] for role in roles]
    for side in "width", "height":  # beside corners, as TensorFlow's tutorials write them, these are the image's
        if (own := sheet.find(side)) and own not in box_columns and not _are_box_sides(sheet, columns, roles):
            columns.setdefault(f"image_{side}", own)
    return columns, box_format, box_columns


def _are_box_sides(sheet: "Sheet", columns: Mapping[str, str], roles: tuple[str, ...]) -> bool:
    """Whether "width" merely repeats what the corners say."""
    if roles == CORNERS:
        return sheet.find("angle", "rotation", "theta", "cx") is not None
    if "xmax" not in roles:
        return False
    left, right, width = (sheet.numbers(name, optional=True) for name in (columns["xmin"], columns["xmax"], "width"))
    return not np.any(abs(right - left - width) > (1.5 if np.any(right > 2) else 0.01))


def check_class_column(sheet: "Sheet", columns: Mapping[str, str], source: Source) -> None:
    """Scoring all boxes as one class would flatter the detector if some other column holds the classes."""
    known = {*columns.values(), *map(sheet.find, source.extra_fields), "", "id", "index"}
    if "class" not in (source.options.get("columns") or {}) and set(sheet.names) - known:
        raise no_column(sheet, "the class", "class=NAME", source, ' If there is only one class, write "class=".')


def no_column(sheet: "Sheet", what: str, example: str, source: Source, more: str = "") -> InputError:
    return InputError(
        f"{sheet.source} has no column that is known to hold {what}. It has {listing(sheet.names, 20)}.\n"
        f"Name it with {source.flag('columns')} {example}.{more}"
    )


def _check_not_corners(values: Floats, name: str, source: Source) -> None:
    """If predictions hold corners too, they match such ground truth too well for the diagnosis to notice."""
    if (
        source.is_truth
        and (values[:, 2:] >= values[:, :2]).all()
        and are_plainly_corners(*count_crossed_and_close(values))
    ):
        option = source.flag("box_format")
        raise InputError(
            f"Every box of {name} fits left, top, right and bottom, which widths and heights would not. "
            f"Pass {option} xyxy, and --box-format xyxy if the predictions are alike; or else {option} xywh."
        )


def check_corner_columns(values: Floats, name: str, source: Source) -> None:
    """Columns called x and y are a corner, but tables made from YOLO's labels call the centre so."""
    sample = sampled_boxes(values)
    if count_misfits(sample, "xywh-normalised") > TELLING * count_misfits(sample, YOLO_BOXES) + TELLING:
        option = source.flag("box_format")
        raise InputError(
            f"The boxes of {name} leave the image if x and y are their top left corner, and fit if they are the "
            f"centre. Pass {option} {YOLO_BOXES} or {option} xywh-normalised."
        )


def write(export: Export) -> Iterator[Note]:
    import pyarrow as pa
    from pyarrow import csv, parquet

    own, truth, is_text = export.boxes, export.truth, export.format != "parquet"
    of_images: dict[str, Any] = {"image_id": own.images.ids, "file_name": own.images.names}
    if not export.is_in_fractions and not np.isnan(sizes := export.sizes()).all():
        of_images |= {"image_width": sizes[:, 0], "image_height": sizes[:, 1]}
    of_images |= {name: column for name, column in own.images.fields.items() if name not in ("width", "height")}
    has_numbers = own.classes.ids.tolist() != own.classes.labels()
    of_classes = {"category_id": own.classes.ids if has_numbers else None, "class_name": own.classes.names}
    of_boxes: dict[str, Any] = dict(zip(OUTPUT_COLUMNS[own.boxes.layout], own.boxes.values.T, strict=True))
    if isinstance(own.shapes, RotatedBoxes):
        of_boxes = dict(zip(CORNERS, own.shapes.corners().T, strict=True))
    if isinstance(own, Predictions):
        of_boxes["score"] = own.score
    elif truth is not None:
        crowd = "IsGroupOf" if truth.default_protocol == "openimages" else "iscrowd"
        of_boxes |= {"area": truth.area, crowd: truth.crowd.view(np.int8), "difficult": truth.flagged.view(np.int8)}

    is_background = (np.bincount(own.image, minlength=len(own.images)) == 0) & (truth is not None)
    gaps = pa.nulls(np.count_nonzero(is_background), pa.int32())
    image = pa.array(np.concatenate([own.image, np.flatnonzero(is_background)]))
    label, row = (pa.concat_arrays([pa.array(rows), gaps]) for rows in (own.label, np.arange(len(own), dtype=np.int32)))
    columns: dict[str, Any] = {}
    for rows, group in (image, of_images), (label, of_classes), (row, of_boxes), (row, own.fields):
        for name, column in group.items():
            if column is not None:
                columns.setdefault(_cell(name, is_text), _arrow(column, is_text).take(rows))
    with export.new_file() as draft:
        if is_text:
            csv.write_csv(pa.table(columns), draft, csv.WriteOptions(delimiter="," if export.format == "csv" else "\t"))
        else:
            parquet.write_table(pa.table(columns), draft)
    yield from export.losses(holds=HOLDS)


def _arrow(column: NDArray[Any], is_text: bool) -> Any:
    import pyarrow as pa

    if column.dtype != object:
        return pa.array(column, from_pandas=True)
    return pa.array([_cell(value, is_text) for value in column.tolist()], pa.string())


def _cell(value: Any, is_text: bool) -> Any:
    """In CSV, an apostrophe keeps a spreadsheet from running a text as a formula. The table reader removes it."""
    if not isinstance(value, str):
        return None if plain(value) is None else json.dumps(plain(value))
    text = value.encode(errors="backslashreplace").decode()
    return spreadsheet_cell(text) if is_text else text


FORMAT = Format(
    "table",
    (UprightBoxes, RotatedBoxes),
    sniff,
    read,
    write,
    other_names=("openimages",),
    output_names=("csv", "tsv", "parquet"),
)
