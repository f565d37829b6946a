"""The file formats, and how a source's format is recognised. A new format is one module, listed in `FORMATS`."""

from dataclasses import replace

from deteval.exceptions import InputError, excerpt, listing, unknown_choice
from deteval.geometry.base import advice, full_name
from deteval.geometry.boxes import box_format_of
from deteval.loaders.formats import (
    bdd100k,
    coco,
    crowdhuman,
    cvat,
    dota,
    kitti,
    label_studio,
    labelme,
    mot,
    tables,
    text,
    visdrone,
    voc,
    voc_results,
    yolo,
)
from deteval.loaders.source import Annotations, Format, Source

MODULES = (
    *(coco, yolo, text, voc, voc_results, dota, tables, mot),
    *(kitti, visdrone, bdd100k, crowdhuman, cvat, labelme, label_studio),
)
FORMATS: dict[str, Format] = {module.FORMAT.name: module.FORMAT for module in MODULES}
ARCHIVES = (".zip", ".tar", ".tgz", ".tar.gz", ".7z", ".rar")
TRUTH_FOLDERS = ("annotations", "labels", "obj_train_data", "gt", "labeltxt", "annfiles")
PREDICTION_FOLDERS = ("results", "labels", "det", "annotations")


def formats_by_name() -> dict[str, Format]:
    """Each format under every name that the option `format` accepts."""
    return {name: each for each in FORMATS.values() for name in (each.name, *each.other_names)}


def read_annotations(source: Source) -> Annotations:
    format_, source = recognise(source)
    _check_geometry(format_, source)
    return replace(format_.read(source), format=format_.name)


def recognise(source: Source) -> tuple[Format, Source]:
    """The format, and what it is to read: the source, or the part of a data set's folder that matters.

    Every format is asked, and exactly one has to give the strongest verdict, so their order decides nothing.
    """
    named = _named_format(source)
    if source.is_folder:
        source = _labels_of(source, named)
    elif source.is_path and source.path.name.lower().endswith(ARCHIVES):
        raise InputError(f"{source.path} is an archive. Unpack it, and give the folder.")
    if named:
        if named.for_predictions and not source.is_truth and source.syntax == "text":
            named = FORMATS[named.for_predictions]
        if (part := _part_for(named, source)) is None:
            raise _unrecognised(source)
        return named, part

    claims = [(each.sniff(part), each, part) for each in FORMATS.values() if (part := _part_for(each, source))]
    claims = [claim for claim in claims if claim[0].strength]
    if not claims:
        raise _unrecognised(source)
    # Of equal verdicts, one on a whole folder outranks one on its only file.
    best = max((verdict.strength, part is source) for verdict, _, part in claims)
    claims = [(verdict, each, part) for verdict, each, part in claims if (verdict.strength, part is source) == best]
    if len(claims) > 1:
        choices = " or ".join(f"{each.name} ({verdict.reason})" for verdict, each, _ in claims)
        raise InputError(f"{source.name} could be {choices}.\nName its format with {source.flag('format')}.")
    return claims[0][1:]


def _named_format(source: Source) -> Format | None:
    if (given := source.options.get("format")) is None:
        return None
    if (name := str(given).lower().replace("_", "-")) not in formats_by_name():
        raise unknown_choice("format", given, formats_by_name())
    return formats_by_name()[name]


def _labels_of(source: Source, named: Format | None) -> Source:
    """A data set's folder keeps its labels in a folder with a usual name, or describes them in data.yaml."""
    while not source.files_by_suffix.keys() & {".xml", ".txt"} or len(source.entries) < 20:
        may_be_yolo = named in (None, yolo.FORMAT) and source.is_truth and ".txt" not in source.files_by_suffix
        if may_be_yolo and "data.yaml" in source.entries:
            return replace(source, given=source.path / "data.yaml")
        inner = {name.lower(): source.path / name for name in source.entries}
        usual = [name for name in (TRUTH_FOLDERS if source.is_truth else PREDICTION_FOLDERS) if name in inner]
        usual = [name for name in usual if inner[name].is_dir() and (named, name) != (yolo.FORMAT, "annotations")]
        if not usual:
            break
        source = replace(source, given=inner[usual[0]])
    return source


def _part_for(format_: Format, source: Source) -> Source | None:
    if not source.is_folder or format_.reads_folders or source.shards:
        return source
    return source.only_file


def _unrecognised(source: Source) -> InputError:
    if not source.is_path:
        return InputError(f"Cannot read {source.role} from {excerpt(source.given)}. Give a path, or the parsed JSON.")
    if len(source.file_names) > 1:
        return InputError(
            f"{source.name} holds several files of annotations ({listing(source.file_names)}). Give the path of one."
        )
    has = f" (it has {listing(source.entries) or 'nothing'})" if source.is_folder else ""
    return InputError(
        f"{source.name} holds no annotations that deteval recognises{has}.\n"
        f"Give the folder of the label files, or name their format with {source.flag('format')}."
    )


def _check_geometry(format_: Format, source: Source) -> None:
    """Refuse a geometry that the format does not hold, and options that would not reach the shapes."""
    geometry, box_format = source.geometry, source.options.get("box_format")
    if "angles" in source.options and not geometry.takes_angles:
        raise InputError(f"{source.flag('angles')} describes rotated boxes. Pass --geometry rotated with it.")
    if source.heads == [b""]:  # an empty file shows no format
        return
    if format_.geometries is not None and geometry not in format_.geometries:
        others = advice(*(each.name for each in reversed(format_.geometries)))
        raise InputError(
            f"{source.name} has the format {format_.name}, from which no {full_name(geometry)} are read.\n{others}"
        )
    has_own_boxes = format_.geometries is None and not geometry.takes_angles
    if (
        box_format is not None
        and not geometry.needs_only_boxes
        and (not has_own_boxes or box_format_of(box_format).is_normalised)
    ):
        raise InputError(
            f"{source.flag('box_format')} {box_format} describes upright boxes, and would leave the "
            f"{geometry.plural} as they are. Leave it out."
        )
