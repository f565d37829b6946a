"""Make ground truth or predictions from `Annotations`. Every source passes through here, so no rule is repeated."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np

from deteval._system.arrays import Floats, Indices
from deteval.engine.catalog import Catalog, Id, id_array, translate
from deteval.engine.data import GroundTruth, Predictions
from deteval.exceptions import InputError, counted, excerpt, listing
from deteval.geometry.base import BOX, SIZE_OPTIONS, BuildContext, Geometry, RawShapes
from deteval.geometry.boxes import Boxes, are_fractions, box_format_of, to_boxes
from deteval.geometry.records import RUNS, RawSegmentation
from deteval.loaders.drawing import lacks, scored_as
from deteval.loaders.folders import list_images, read_image_list
from deteval.loaders.ids import catalog_of_names, class_key, locate_images, with_sizes
from deteval.loaders.names import read_names
from deteval.loaders.options import Names
from deteval.loaders.source import SWAPPED, Annotations, Source
from deteval.notes import Note

SIZE_SAMPLE, MIN_OUTSIDE = 2000, 5  # boxes
OVERHANG = 1.02  # times the size of its image, where a carelessly drawn box may end
LONGEST_SYMBOL = 2  # characters

UNKNOWN_IMAGE_SIZE = 1  # for an image that the ground truth lacks, which `join` then refuses with the cause


def build_truth(found: Annotations, source: Source) -> GroundTruth:
    source = source if found.image_folder is None else source.with_options(images=found.image_folder)
    found = _with_image_list(_with_classes(_without_unlisted(found), source), source)
    shapes, areas = found.shapes, found.area
    if isinstance(raw := shapes, RawShapes):
        found, context = _truth_context(found, raw, source)
        shapes = _build_shapes(found, raw, context, source)
    assert isinstance(shapes, Geometry)
    areas = _filled(areas, lambda: shapes.areas * shapes.area_share)
    if isinstance(raw, RawShapes):
        shapes.check_areas(areas, raw.where)
    truth = GroundTruth(
        **_shared_columns(found, shapes),
        area=areas,
        crowd=np.zeros(len(found), bool) if found.crowd is None else found.crowd,
        flagged=np.zeros(len(found), bool) if found.flagged is None else found.flagged,
        ids=found.ids,
        image_labels=found.image_labels,
        default_protocol=found.default_protocol,
        keypoint_sigmas=found.keypoint_sigmas,
        lists_every_image=found.lists_every_image,
        default_rules=found.default_rules,
        unlabelled_images=found.unlabelled_images,
        first_frame=found.first_frame,
    )
    if found.ignore_class is not None:
        truth = _with_ignore_regions(truth, found.ignore_class)
    if "verified_labels" in source.options or "class_hierarchy" in source.options:
        from deteval.loaders.open_images import with_labels_and_hierarchy

        return with_labels_and_hierarchy(truth, source.options)
    return truth


def build_predictions(found: Annotations, source: Source) -> Predictions:
    """Predictions in the units of `source.truth`, with their own catalogs. `join` gives them the ground truth's."""
    source = source if found.image_folder is None else source.with_options(images=found.image_folder)
    if found.score is None and len(found):
        raise InputError(f"{found.source} has no scores, and every prediction needs one. {SWAPPED}")
    found = _with_classes(_with_frames_of_truth(found, source), source)
    shapes, areas = found.shapes, found.area
    if isinstance(raw := shapes, RawShapes):
        found, context = _predictions_context(found, raw, source)
        shapes = _build_shapes(found, raw, context, source)
        if raw.has_own_boxes:  # as in pycocotools, a box beside a shape decides its size range
            areas = _filled(areas, lambda: context.boxes().areas)
    assert isinstance(shapes, Geometry)
    if areas is not None or not shapes.needs_only_boxes:
        areas = _filled(areas, lambda: shapes.areas)
    return Predictions(
        **_shared_columns(found, shapes), score=np.empty(0) if found.score is None else found.score, area=areas
    )


def _with_ignore_regions(truth: GroundTruth, ignore_class: Id) -> GroundTruth:
    """Each shape of this class becomes a crowd of every other class, which is how COCO says "ignore this region"."""
    is_marker = np.array([class_key(str(id_)) == class_key(str(ignore_class)) for id_ in truth.classes.ids], bool)
    if not is_marker.any():
        return truth
    is_region, classes = is_marker[truth.label], np.flatnonzero(~is_marker).astype(np.int32)
    objects, regions = np.flatnonzero(~is_region), np.flatnonzero(is_region)
    rows = np.concatenate([objects, regions.repeat(len(classes))])
    copied = truth.take(
        rows,
        label=np.concatenate([truth.label[objects], np.tile(classes, len(regions))]),
        crowd=(truth.crowd | is_region)[rows],
        notes=truth.notes + (Note("ignore-regions", source=truth.source, count=len(regions)),) * bool(len(regions)),
    )
    return copied.of_classes(truth.classes.take(classes)).narrowed_from(truth, "region to ignore")


def _with_frames_of_truth(found: Annotations, source: Source) -> Annotations:
    """CVAT counts a video's frames from 0, and MOTChallenge from 1."""
    if source.truth is None or source.truth.format == found.format or "image_map" in source.options:
        return found
    if (wanted := source.truth.first_frame) is None or found.first_frame in (None, wanted):
        return found
    return replace(found, images=replace(found.images, ids=found.images.ids + (wanted - found.first_frame), names=None))


def _shared_columns(found: Annotations, shapes: Geometry) -> dict[str, Any]:
    names = "source", "images", "classes", "image", "label", "records", "fields", "notes", "format", "left_out"
    return {name: getattr(found, name) for name in names} | {
        "shapes": shapes,
        "records_read": len(found) + sum(found.left_out.values()),
    }


def _filled(given: Floats | None, derived: Callable[[], Floats]) -> Floats:
    if given is None:
        return derived()
    return np.where(is_missing, derived(), given) if np.count_nonzero(is_missing := np.isnan(given)) else given


def _without_unlisted(found: Annotations) -> Annotations:
    if not np.count_nonzero(is_unlisted := (found.image | found.label) < 0):
        return found
    note = Note(
        "unlisted-annotations", source=found.source, count=int(is_unlisted.sum()), record=int(is_unlisted.argmax()) + 1
    )
    return replace(found.take(~is_unlisted, "image or class not listed"), notes=(*found.notes, note))


def _build_shapes(found: Annotations, raw: RawShapes, context: BuildContext, source: Source) -> Geometry:
    """Whatever the format, boxes never stand in for the shapes that were asked for."""
    if raw.values is None and len(found) and not source.geometry.needs_only_boxes:
        first = found.images.take(found.image[:1]).labels()[0]
        raise lacks(found.source, source, f"upright boxes (first: in the image {first})", scored_as(BOX))
    return source.geometry.build(raw, context)


def _context(source: Source, boxes: Callable[[], Boxes], sizes: Callable[[], Floats]) -> BuildContext:
    return BuildContext(source.is_truth, boxes, sizes, source.options.get("angles"), source.threads)


def _truth_context(found: Annotations, raw: RawShapes, source: Source) -> tuple[Annotations, BuildContext]:
    """Normalised boxes stay so if no image has a known size, since IoU does not depend on the scale."""
    box_format = source.options.get("box_format") or raw.box_format
    is_normalised = box_format_of(box_format).is_normalised
    scale = None
    if is_normalised or "image_size" in source.options:
        sizes = source.known_sizes(found.images)
        if np.isnan(sizes).all() and source.geometry.needs_only_boxes:
            fields = {name: column for name, column in found.images.fields.items() if name not in ("width", "height")}
            scale, found = np.ones(2), replace(found, images=replace(found.images, fields=fields))
        else:
            scale, found = _sizes_of_rows(sizes, found, source), replace(found, images=with_sizes(found.images, sizes))

    def image_sizes() -> Floats:
        return source.known_sizes(found.images).take(found.image, axis=0) if scale is None else scale

    return found, _context(source, lambda: to_boxes(raw.boxes, box_format, scale, found.source), image_sizes)


def _predictions_context(found: Annotations, raw: RawShapes, source: Source) -> tuple[Annotations, BuildContext]:
    """Boxes are brought to pixels or to fractions, as the ground truth's are. Other shapes are always in pixels."""
    truth, box_format = source.truth, source.options.get("box_format") or raw.box_format
    is_normalised, scale = box_format_of(box_format).is_normalised, np.ones(2)
    are_boxes = source.geometry.needs_only_boxes
    if are_boxes and truth is not None and "width" not in truth.images.fields and are_fractions(truth.boxes.values):
        if len(found) and not is_normalised and not are_fractions(raw.boxes):
            return found, _context(
                source, lambda: _as_fractions(found, to_boxes(raw.boxes, box_format), source), lambda: scale
            )
    elif is_normalised and len(found):
        sizes = _predicted_sizes(found, source)
        if truth is not None:
            _check_sizes_not_swapped(truth, source)
        if truth is not None or not are_boxes or not np.isnan(sizes).all():
            scale = _sizes_of_rows(sizes, found, source)
            found = replace(found, images=with_sizes(found.images, sizes)) if truth is None else found

    def image_sizes() -> Floats:
        if scale.ndim == 2:
            return scale
        sizes = _predicted_sizes(found, source).take(found.image, axis=0)
        if isinstance(raw.values, RawSegmentation):  # run lengths say their own size
            sizes[(raw.values.forms >= RUNS) & (sizes[:, 0] == UNKNOWN_IMAGE_SIZE)] = np.nan
        return sizes

    return found, _context(source, lambda: to_boxes(raw.boxes, box_format, scale, found.source), image_sizes)


def _check_sizes_not_swapped(truth: GroundTruth, source: Source) -> None:
    """Normalised predictions are scaled by the ground truth's image sizes, so those have to be right."""
    rows = slice(None, None, len(truth) // SIZE_SAMPLE + 1)
    ends, sizes = truth.boxes.take(rows).corners()[:, 2:], truth.images.image_sizes()[truth.image[rows]]
    is_outside, if_swapped = ((ends > each * OVERHANG).any(axis=1) for each in (sizes, sizes[:, ::-1]))
    if not (outside := int(is_outside.sum())) or (if_swapped & is_outside).any():
        return
    suspects = truth.images.take(np.unique(truth.image[rows][is_outside]))
    in_files = source.known_sizes(Catalog(suspects.ids, suspects.names))
    if outside >= MIN_OUTSIDE or (in_files == suspects.image_sizes()[:, ::-1]).all():
        raise InputError(
            f"{outside:,} of {len(ends):,} boxes of {truth.source} leave their image, and would not with its width "
            "and height exchanged. The predictions are scaled by those sizes, so correct them."
        )


def _predicted_sizes(found: Annotations, source: Source) -> Floats:
    sizes, is_absent = source.sizes_by_truth(found.images)
    if source.truth is not None and (source.truth.lists_every_image or is_absent.all()):
        sizes[is_absent & np.isnan(sizes[:, 0])] = UNKNOWN_IMAGE_SIZE
    return sizes


def _as_fractions(found: Annotations, boxes: Boxes, source: Source) -> Boxes:
    assert source.truth is not None
    if np.isnan(sizes := source.sizes_by_truth(found.images)[0][found.image]).any():
        raise InputError(
            f"The boxes of {source.truth.source} are fractions of the image, and those of {found.source} are pixels.\n"
            f"Give the images' sizes with {SIZE_OPTIONS}."
        )
    return Boxes(boxes.values / np.tile(sizes, 2), boxes.layout)


def _sizes_of_rows(sizes: Floats, found: Annotations, source: Source) -> Floats:
    """(N, 2), for normalised shapes, from each image's size."""
    if np.isnan(sizes).any() and len(lacking := np.unique(found.image[np.isnan(sizes[found.image, 0])])):
        raise InputError(
            f"The {source.geometry.plural} of {found.source} are fractions of the image, and nothing gives the size of "
            f"{listing(found.images.take(lacking).labels(), 3)}.\nPass {SIZE_OPTIONS}."
        )
    return sizes.take(found.image, axis=0)


def _with_classes(found: Annotations, source: Source) -> Annotations:
    """With typed names that differ only in case or separators as one class, and with the names of numbered classes."""
    classes, label, notes = found.classes, found.label, found.notes
    names = source.options.get("names", found.names)
    if found.has_ids:
        return found if names is None else replace(found, classes=_renamed(classes, names, found.source, source))
    if classes.ids.dtype == object:
        classes, label, spellings = _merge_spellings(classes, label)
        notes += (Note("class-spellings", source=found.source, names=spellings),) * bool(spellings)
    if names is not None:
        classes, label = _with_names(classes, label, _numbered_from_one(found, names, source), found.source, source)
    if source.is_truth:
        classes, label = _sorted(classes, label, found.source)
    return replace(found, classes=classes, label=label, notes=notes)


def _numbered_from_one(found: Annotations, names: Names, source: Source) -> Names:
    """MOTChallenge and VisDrone count a list of names from 1. Predictions count as their ground truth does."""
    if not found.counts_classes_from_one or isinstance(names, Mapping):
        return names
    if source.is_truth:
        has_class_zero = 0 in found.classes.ids.tolist() and found.ignore_class != 0
    else:
        truth = source.truth
        has_class_zero = truth is None or truth.format != found.format or 0 in truth.classes.ids.tolist()
    known = read_names(names)
    if has_class_zero or 0 not in known or class_key(known[0]).startswith(("ignore", "background")):
        return known
    return ({0: "ignored region"} if found.ignore_class == 0 else {}) | dict(enumerate(known.values(), 1))


def _merge_spellings(classes: Catalog, label: Indices) -> tuple[Catalog, Indices, list[str]]:
    """Join typed names that have one `class_key`, and list them. A and a may be letters to detect, and stay."""
    names = classes.ids.tolist()
    keys = [class_key(name) if len(name) > LONGEST_SYMBOL else name for name in map(partial(normalize, "NFC"), names)]
    if len(set(keys)) == len(keys):
        return classes, label, []
    commonest_first = np.argsort(-np.bincount(label, minlength=len(keys)), kind="stable").tolist()
    chosen = {keys[position]: position for position in reversed(commonest_first)}
    kept, merged = np.unique([chosen[key] for key in keys], return_inverse=True)
    spellings = [name for name, shared in zip(names, np.bincount(merged)[merged] > 1, strict=True) if shared]
    return classes.take(kept), translate(label, merged.astype(np.int32)), spellings


def _numbered_as(classes: Catalog, names: Names, source: str) -> dict[Id, str]:
    """Names that count from 0, for JSON that may count from 1, as that of later Ultralytics releases does."""
    known, used = read_names(names), set(classes.ids.tolist())
    if not used or list(known) != list(range(len(known))) or not used <= set(range(1, len(known) + 1)):
        return known
    if len(known) not in used:
        raise InputError(
            f"{source} uses neither class 0 nor class {len(known)}, so it may count the {len(known)} names from 0 "
            f"or from 1. In place of the names, pass --class-map with the numbers: 0={known[0]},... or 1={known[0]},..."
        )
    return dict(enumerate(known.values(), 1))


def _with_names(classes: Catalog, label: Indices, names: Names, name: str, source: Source) -> tuple[Catalog, Indices]:
    """All the named classes, and the boxes' positions among them. The file may give either number or name."""
    known = read_names(names)
    named = Catalog(id_array(known), np.array(list(known.values()), object))
    positions = named.locate(classes.ids)
    if classes.ids.dtype == object:
        positions = np.where(
            positions < 0, Catalog(np.array(list(known.values()), object)).locate(classes.ids), positions
        )
    if (positions < 0).any():
        numbers = f"{listing(known)}" if known else "none"
        raise InputError(
            f"{name} has the class {excerpt(classes.ids[positions < 0][0])}, which is not among the "
            f"{len(known)} that are named ({numbers}). Give the right names with {source.flag('names')}."
        )
    return named, translate(label, positions)


def _renamed(classes: Catalog, given_names: Names, name: str, source: Source) -> Catalog:
    """The same ids with other names."""
    names = _numbered_as(classes, given_names, name)
    if classes.names is not None:
        given = set(names.values())
        for id_, own in zip(classes.ids.tolist(), classes.names.tolist(), strict=True):
            if own in given and names.get(id_, own) != own:  # the same names in another order, and no translation
                raise InputError(
                    f"{name} names its own classes, and calls {excerpt(id_)} {excerpt(own)}, which "
                    f"{source.flag('names')} calls {excerpt(names[id_])}. Leave that option out for this file, or "
                    "use --class-map if the file is wrong."
                )
    named, rows = _with_names(classes, np.arange(len(classes), dtype=np.int32), names, name, source)
    return replace(classes, names=named.take(rows).names)


def _sorted(catalog: Catalog, positions: Indices, source: str) -> tuple[Catalog, Indices]:
    """Ids are all numbers or all texts, and usually in order already."""
    ids = catalog.ids
    if (ids[1:] > ids[:-1]).all():
        return catalog, positions
    is_text = ids.dtype == object  # which Python sorts faster than NumPy
    order = np.array(sorted(range(len(ids)), key=ids.tolist().__getitem__)) if is_text else np.argsort(ids)
    if len(repeats := ids[order[1:]][ids[order[1:]] == ids[order[:-1]]]):
        raise InputError(f"{source} describes an image more than once: {listing(dict.fromkeys(repeats.tolist()))}.")
    return catalog.take(order), translate(positions, np.argsort(order).astype(np.int32))


def _with_image_list(found: Annotations, source: Source) -> Annotations:
    """Ground truth on the images that the options or the split name, background images included."""
    if not found.has_ids:
        images, image = _sorted(found.images, found.image, found.source)
        found = replace(found, images=images, image=image)
    split, chosen = found.split, None if found.has_used_split else source.options.get("split")
    if split is None and chosen is not None:
        if found.lists_every_image or not Path(chosen).is_file():
            raise InputError(f"{found.source} has no split {str(chosen)!r}. Choose images with --image-ids @FILE.")
        split = read_image_list(Path(chosen))
    if found.lists_every_image or (listed := _listed_images(found, split, source)) is None:
        return found

    images, origin = listed
    positions = images.locate(found.images.ids)
    is_by_stems = source.listed_images is None and found.images.labels() == found.images.ids.tolist()
    if not is_by_stems or (positions < 0).any():
        positions = locate_images(found.images, images)
    if (positions < -1).any() or len(set(kept := positions[positions >= 0].tolist())) < len(kept):
        raise InputError(f"The images of {found.source} and of {origin or 'the split'} do not pair off by name.")

    if len(orphans := found.images.take(positions < 0)):
        is_by_files = source.listed_images is None and split is None
        box_format = source.options.get("box_format") or getattr(found.shapes, "box_format", "xywh")
        if is_by_files and not box_format_of(box_format).is_normalised:
            return found  # the image files are there to be drawn on, and must not change the score
        if len(orphans) == len(positions) or (is_by_files and 2 * len(orphans) > len(positions)):
            raise InputError(
                f"{origin or 'The split'} lacks {len(orphans):,} of the {counted(len(positions), 'image')} that "
                f"{found.source} has labels for ({listing(orphans.labels(), 3)}).\nSay which images to score, and "
                "their sizes, with --images FOLDER or --images-from TRUTH_FILE."
            )
        if split is None:
            note = Note("labels-without-image", source=found.source, origin=origin, images=orphans.labels())
            found = replace(found, notes=(*found.notes, note))
    return _moved(found, images, positions)


def _listed_images(found: Annotations, split: Sequence[str] | None, source: Source) -> tuple[Catalog, str] | None:
    """The images to score, and what messages call their list, if anything lists them."""
    folder = source.options.get("images")
    if source.listed_images is not None:
        images, origin = source.listed_images(), str(source.options["images_from"])
        if split is None:
            return images, origin
        positions = locate_images(wanted := catalog_of_names(split), images)
        if (positions < 0).any():
            raise InputError(
                f"The split has images that {origin} lacks: {listing(wanted.take(positions < 0).labels())}."
            )
        return images.take(np.unique(positions)), origin
    if split is not None:
        return catalog_of_names(split).sorted(), ""
    if folder is not None and "width" not in found.images.fields:
        return catalog_of_names(list_images(folder)).sorted(), str(folder)
    return None


def _moved(found: Annotations, images: Catalog, positions: Indices) -> Annotations:
    """On `images`, which take over what only the annotations knew about them."""
    is_kept, fields = positions >= 0, dict(images.fields)
    for name, own in found.images.fields.items():
        if name not in fields:
            is_number = own.dtype.kind in "iuf"
            fields[name] = np.full(len(images), np.nan if is_number else None, float if is_number else object)
            fields[name][positions[is_kept]] = own[is_kept]
    image = translate(found.image, positions)
    found = replace(found, images=replace(images, fields=fields), image=image, lists_every_image=True)
    return found if is_kept.all() else found.take(image >= 0, "image not in the split")
