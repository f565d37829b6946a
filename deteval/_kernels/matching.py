"""The matcher: pair the detections of an image with its objects.

A *cell* is one IoU threshold in one subset, and is one bit of a word, so up to 64 cells are matched at
once. Detections choose in score order. Each tries its few candidates from the best overlap down, and a word
for each object says in which cells it is taken. An index finds a detection's neighbours, so it measures
only those and no overlap matrix is built.
"""

from typing import Any

import cython
from cython import address, bint, cast
from cython.cimports.deteval._kernels.box_index import BoxIndex, Items, allocate
from cython.cimports.deteval._kernels.matching import Detection, Group, Target
from cython.cimports.deteval._kernels.ordering import Entries, Entry, sort_entries
from cython.cimports.deteval._kernels.overlap import BoxPointer, Overlap
from cython.cimports.deteval._kernels.types import (
    Floats,
    Steps,
    Words,
    f64,
    i32,
    i64,
    u8,
    u64,
)
from cython.cimports.libc.math import INFINITY

# What is special about an object, as the bits of a byte.
UNCOUNTED = cython.declare(u8, 1)  # it need not be found, and a detection on it is ignored
REUSABLE = cython.declare(u8, 2)  # any number of detections may match it
REGION = cython.declare(u8, 4)  # overlap is the detection's share inside it, and it is a last resort
DROPPED = cython.declare(u8, 8)  # it is as if it were not there
TRAITS = {"uncounted": UNCOUNTED, "reusable": REUSABLE, "region": REGION, "dropped": DROPPED | UNCOUNTED}

# What is known about a class in an image. A false positive counts only where the class is checked and not incomplete.
CHECKED = cython.declare(u8, 1)
INCOMPLETE = cython.declare(u8, 2)
CHECKS = {"checked": CHECKED, "incomplete": INCOMPLETE}

# What the notes need to know about a box, likewise.
NEGATIVE_SIZE = cython.declare(u8, 1)
REPEATED = cython.declare(u8, 2)  # a detection equal to the one before it
FLAGS = {"negative_size": NEGATIVE_SIZE, "repeated": REPEATED}


def steps_of(steps: Any) -> Steps:
    edges: Floats = steps.edges
    cells: Words = steps.cells
    return Steps(address(edges[0]), address(cells[0]), len(cells) // 2)


def cells_at(steps: Steps, value: f64) -> u64:
    """A binary search with no branch to mispredict."""
    index: i64 = 0
    half: i64 = steps.half
    while half:
        index += half if value >= steps.edges[index + half - 1] else 0
        half >>= 1
    return steps.cells[index]


class Matcher:
    """Matches the images of one task in the cells of one word, writing to columns that all tasks share."""

    def __init__(
        self, overlap: Overlap, protocol: Any, rules: Any, detections: Any, objects: Any, checked: Any, out: Any
    ) -> None:
        """`rules` is a `WordRules`. Then come two `MatcherInput`s, the `CheckedClasses` and a `MatcherOutput`."""
        self.overlap = overlap
        self.best_only = protocol.matching == "best-only"
        self.first_object_wins = protocol.overlap_ties == "first"
        self.rank_in_image = protocol.cap_scope == "image"
        self.drop_without_area = protocol.empty_boxes == "drop"
        self.drop_without_sides = protocol.empty_boxes == "drop-detections"

        self.by_overlap = steps_of(rules.by_overlap)
        self.by_object_area, self.by_detection_area = steps_of(rules.by_object_area), steps_of(rules.by_detection_area)
        self.lowest_threshold, self.all_cells = rules.by_overlap.edges[0], rules.by_overlap.cells.max()

        self.detection_starts, self.detection_rows = detections.starts, detections.rows
        self.detection_labels, self.scores, self.detection_cells = (
            detections.labels,
            detections.values,
            detections.cells,
        )
        self.object_starts, self.object_rows, self.object_labels = objects.starts, objects.rows, objects.labels
        self.areas, self.object_cells, self.traits = objects.values, objects.cells, objects.traits
        self.default_checks = CHECKED if checked is None else 0
        if checked is not None:
            self.check_starts, self.check_labels, self.checks = checked.starts, checked.labels, checked.checks

        self.ranks, self.outcomes, self.flags = out.ranks, out.outcomes, out.flags
        self.counted, self.object_flags = out.counted, out.object_flags
        self.partners, self.partner_cell = out.partners, out.partner_bit
        self.scratch = [rules]  # keeps alive the arrays that the steps point into

    def match_images(self, first: i64, stop: i64, classes: i64) -> None:
        max_objects: i64 = 0
        max_detections: i64 = 0
        image: i64
        index: i64
        for image in range(first, stop):
            max_objects = max(max_objects, self.object_starts[image + 1] - self.object_starts[image])
            max_detections = max(max_detections, self.detection_starts[image + 1] - self.detection_starts[image])
        self.index = BoxIndex(self.overlap, self.object_rows, self.object_labels, max_objects)
        scratch = self.scratch
        self.targets = cast(cython.pointer[Target], allocate(scratch, max_objects, cython.sizeof(Target)))
        self.groups = cast(cython.pointer[Group], allocate(scratch, classes, cython.sizeof(Group)))
        self.detections = cast(cython.pointer[Detection], allocate(scratch, max_detections, cython.sizeof(Detection)))
        self.queue = cast(Entries, allocate(scratch, max_detections, cython.sizeof(Entry)))
        self.candidates = cast(Entries, allocate(scratch, max_objects, cython.sizeof(Entry)))
        self.spare = cast(Entries, allocate(scratch, max(max_objects, max_detections), cython.sizeof(Entry)))
        with cython.nogil:
            for image in range(first, stop):
                self.arrange_objects(image)
                if not self.default_checks:
                    self.read_checks(image)
                count: i64 = self.queue_detections(image)
                for index in range(self.find_matchable(image, count)):
                    detection = self.detections + self.queue[index].item
                    self.choose(detection, self.find_candidates(detection))
                self.write_outcomes(count)

    def group_of(self, label: i64, image: i64) -> cython.pointer[Group]:
        group = self.groups + label
        if group.visit != image + 1:
            group.visit, group.detections = image + 1, 0
            group.checks, group.last_score = self.default_checks, INFINITY
        return group

    def arrange_objects(self, image: i64) -> cython.void:
        first: i64 = self.object_starts[image]
        self.index.build(first, self.object_starts[image + 1])
        targets = self.targets
        index: i64
        for index in range(self.index.count):  # no branch here, so that reads from a shuffled file overlap
            row: i32 = self.object_rows[first + index]
            targets[index].row, targets[index].taken = row, 0
            targets[index].area, targets[index].traits = self.areas[row], self.traits[row]
        for index in range(self.index.count):
            item: Items = self.index.items + index
            box, target = address(item.box), targets + item.position
            if (box.width < 0) | (box.height < 0):
                self.object_flags[box.row] |= NEGATIVE_SIZE
            target.counted = 0 if target.traits & UNCOUNTED else cells_at(self.by_object_area, target.area)
            if self.object_cells is not None:
                target.counted &= self.object_cells[box.row]
            self.group_of(item.label, image).checks |= 0 if target.traits & DROPPED else CHECKED
        for index in range(self.index.count):
            self.counted[targets[index].row] = targets[index].counted

    def read_checks(self, image: i64) -> cython.void:
        index: i64
        for index in range(self.check_starts[image], self.check_starts[image + 1]):
            group = self.group_of(self.check_labels[index], image)
            group.checks |= self.checks[index]

    def queue_detections(self, image: i64) -> i64:
        """Fetch the image's detections, put them in `queue` by falling score, and return how many there are."""
        count: i64 = self.detection_starts[image + 1] - self.detection_starts[image]
        is_sorted: bint = True
        index: i64
        row: i64
        for index in range(count):  # no branch here, so that reads from a shuffled file overlap
            row = self.detection_rows[self.detection_starts[image] + index]
            self.queue[index].key, self.queue[index].item = -self.scores[row], index
            self.detections[index].label = self.detection_labels[row]
            self.overlap.detection_box(row, address(self.detections[index].box))
            is_sorted &= index == 0 or self.queue[index - 1].key <= self.queue[index].key
        if not is_sorted:
            sort_entries(self.queue, self.spare, count)
        return count

    def find_matchable(self, image: i64, count: i64) -> i64:
        """Rank the detections, as false positives so far. Leave in `queue` the few that may match, and count them."""
        matchable: i64 = 0
        index: i64
        for index in range(count):
            detection = self.detections + self.queue[index].item
            box: BoxPointer = address(detection.box)
            group = self.group_of(detection.label, image)
            flags: u8 = self.find_flags(group, box, -self.queue[index].key)
            if flags:
                self.flags[box.row] = flags
            detection.rank = cast(i32, index) if self.rank_in_image else group.detections
            group.detections += 1
            area: f64 = self.overlap.detection_area(box)
            is_empty: bint = self.drop_without_area and area <= 0
            is_empty |= self.drop_without_sides and (box.width <= 0 or box.height <= 0)
            false_positive_counts: u64 = cells_at(self.by_detection_area, area) * (
                (not is_empty) & (group.checks == CHECKED)
            )
            if self.detection_cells is not None:
                false_positive_counts &= self.detection_cells[box.row]
            detection.hits, detection.ignored = 0, self.all_cells & ~false_positive_counts
            self.overlap.search_window(box, self.lowest_threshold, address(detection.window))
            self.queue[matchable].item = self.queue[index].item
            matchable += (not is_empty) & self.index.may_find(address(detection.window), detection.label)
        return matchable

    def write_outcomes(self, count: i64) -> cython.void:
        """In a loop of their own, so that writes to a shuffled file's rows overlap."""
        index: i64
        for index in range(count):
            detection = self.detections + index
            row: i64 = detection.box.row
            self.ranks[row] = detection.rank
            self.outcomes[row, 0], self.outcomes[row, 1] = detection.hits, detection.ignored

    def find_flags(self, group: cython.pointer[Group], box: BoxPointer, score: f64) -> u8:
        flags: u8 = NEGATIVE_SIZE * ((box.width < 0) | (box.height < 0))
        if score == group.last_score:
            last: BoxPointer = group.last_box
            same_place: bint = box.left == last.left and box.top == last.top
            flags |= REPEATED * (same_place and box.right == last.right and box.bottom == last.bottom)
        group.last_score, group.last_box = score, box
        return flags

    def find_candidates(self, detection: cython.pointer[Detection]) -> i64:
        """Put the targets that reach the lowest threshold in `candidates`, best first, and return how many."""
        count: i64 = 0
        index: i64
        for index in range(self.index.search(address(detection.window), detection.label)):
            item: Items = self.index.found[index]
            traits: u8 = self.targets[item.position].traits
            overlap: f64 = self.overlap.measure(address(detection.box), address(item.box), traits & REGION)
            self.candidates[count].key, self.candidates[count].item = -overlap, item.position
            count += (overlap >= self.lowest_threshold) & (traits & DROPPED == 0)
        if count > 1:
            self.order_candidates(count)
        return count

    def order_candidates(self, count: i64) -> cython.void:
        """Sort by falling overlap, and each run of equal overlaps by the objects' order in `object_rows`."""
        sort_entries(self.candidates, self.spare, count)
        first: i64 = 0
        index: i64
        while first < count:
            key: f64 = self.candidates[first].key
            stop: i64 = first + 1
            while stop < count and self.candidates[stop].key == key:
                stop += 1
            if stop - first > 1:
                for index in range(first, stop):
                    position: i64 = self.candidates[index].item
                    self.candidates[index].key = position if self.first_object_wins else -position
                sort_entries(self.candidates + first, self.spare, stop - first)
                for index in range(first, stop):
                    self.candidates[index].key = key
            first = stop

    def choose(self, detection: cython.pointer[Detection], count: i64) -> cython.void:
        """Decide one detection in every cell at once. Each variable is a set of cells.

        The detection first takes the best free object that counts, which makes it a true positive. Where there is
        none it falls back on an ignored object or a crowd, and is then ignored itself.
        """
        box: BoxPointer = address(detection.box)
        undecided: u64 = self.all_cells
        hits: u64 = 0
        ignored: u64 = 0
        won: u64
        index: i64
        if self.best_only:
            count = self.keep_best(count)

        for index in range(count):
            target = self.targets + self.candidates[index].item
            if not target.traits & REGION:
                won = self.claim(box, index, undecided & target.counted & ~target.taken)
                hits |= won
                undecided &= ~won

        for index in range(count):
            target = self.targets + self.candidates[index].item
            unfound: u64 = target.counted & ~target.taken
            # An object was offered above wherever it counts. A region has not been offered at all.
            offered: u64 = undecided if target.traits & REGION else undecided & ~target.counted
            if not target.traits & REUSABLE:
                offered &= ~target.taken
            won = self.claim(box, index, offered)
            hits |= won & unfound  # only a group-of box: its first detection is a true positive
            ignored |= won & ~unfound
            undecided &= ~won

        # Where it matched nothing it is a false positive, unless `find_matchable` ignored it there.
        detection.hits, detection.ignored = hits, ignored | (undecided & detection.ignored)

    def claim(self, box: BoxPointer, candidate: i64, offered: u64) -> u64:
        """Take a candidate in those of the offered cells whose threshold its overlap reaches."""
        if not offered:
            return 0
        target = self.targets + self.candidates[candidate].item
        won: u64 = offered & cells_at(self.by_overlap, -self.candidates[candidate].key)
        target.taken |= won
        if won & self.partner_cell:
            self.partners[box.row] = target.row
        return won

    def keep_best(self, count: i64) -> i64:
        """Allow no second choice: keep the best object, even if it is taken, and the best region."""
        kept: i64 = 0
        seen = cython.declare(bint[2], [False, False])
        index: i64
        for index in range(count):
            is_region: bint = self.targets[self.candidates[index].item].traits & REGION != 0
            if not seen[is_region]:
                seen[is_region] = True
                self.candidates[kept] = self.candidates[index]
                kept += 1
        return kept
