"""AP when each image counts some number of times, without matching or sorting again.

The ranked rows come split into plain false positives and blocks of events (`resampling.Blocks`). For each resample
the plain false positives become a weighted running count, each block is repeated as often as its image was
drawn, and the tracer counts as it always does.
"""

from typing import Any

import cython
import numpy as np
from cython import address, cast
from cython.cimports.deteval._kernels.counting import Counts
from cython.cimports.deteval._kernels.curves import Tracer, hits_needed
from cython.cimports.deteval._kernels.types import (
    FloatRowsOut,
    Floats,
    IntsOut,
    LongRowsOut,
    Longs,
    f64,
    i32,
    i32p,
    i64,
)

# So many copies are written whatever the weight, since a loop of random length mispredicts.
USUAL_COPIES = cython.declare(cython.const[i64], 4)


class Resampler(Tracer):
    """Finds the area under each class's curves in one run of cells."""

    def __init__(self, blocks: Any, epsilon: f64, points: Floats | None, shares: Floats | None) -> None:
        self.class_plain, self.plain_images, self.class_blocks, self.block_images, self.block_starts = blocks[:5]
        self.source_hits, self.source_false_positives, self.source_plain = blocks[5:]
        self.plain_weights = np.empty(np.diff(blocks.class_plain).max(initial=0) + 1, np.int32)
        self.epsilon, self.recall_points, self.point_shares = epsilon, points, shares
        samples: i64 = 1 if points is None else len(points)
        self.needed, self.step_hits = np.empty((2, samples), np.int64)
        self.step_shares = np.empty(samples)
        self.make_room(0)

    def resample(self, weights: Any, labels: Longs, objects: LongRowsOut, out: Any) -> None:
        """For each row of `weights` (B, images), given the `objects` (B, K) to find of the K classes in `labels`.

        `out` (B, K, cells, 3) gets the area, the true and the false positives. A class with no hit is skipped.
        """
        draws: IntsOut = weights.ravel()
        images: i64 = weights.shape[1]
        cells: i64 = out.shape[2]
        curves: FloatRowsOut = out.reshape(-1, 3)
        column: i64
        resample: i64
        bit: i64
        with cython.nogil:
            for column in range(labels.shape[0]):
                label: i64 = labels[column]
                for resample in range(objects.shape[0]):
                    if self.class_blocks[label] == self.class_blocks[label + 1] or not objects[resample, column]:
                        continue
                    self.redraw(label, address(draws[resample * images]))
                    self.find_steps(objects[resample, column])
                    for bit in range(cells):
                        curve: i64 = (resample * objects.shape[1] + column) * cells + bit
                        total: Counts = self.count(bit)
                        curves[curve, 0] = self.area(cast(i64, total.hits), objects[resample, column])
                        curves[curve, 1], curves[curve, 2] = total.hits, total.false_positives

    def redraw(self, label: i64, weights: i32p) -> i32:
        """Make the tracer's events those of one class in one resample."""
        first: i64 = self.class_plain[label]
        plain: i64 = self.class_plain[label + 1] - first
        plain_weights = address(self.plain_weights[0])
        running: i32 = 0
        index: i64
        for index in range(plain):
            plain_weights[index] = running
            running += weights[self.plain_images[first + index]]
        plain_weights[plain] = running

        events: i64 = self.repeat_blocks(self.class_blocks[label], self.class_blocks[label + 1], weights)
        for index in range(events):
            source: i64 = self.event_indices[index]
            self.event_hits[index], self.event_false_positives[index] = (
                self.source_hits[source],
                self.source_false_positives[source],
            )
            self.plain_before[index] = plain_weights[self.source_plain[source] - first]
        self.plain_before[events], self.events = running, events
        return 0

    def repeat_blocks(self, first: i64, stop: i64, weights: i32p) -> cython.Py_ssize_t:
        """Write the source of each of the resample's events to `event_indices`, and return how many there are."""
        images, starts = address(self.block_images[0]), address(self.block_starts[0])
        events: i64 = 0
        block: i64
        copy: i64
        for block in range(first, stop):
            events += cast(i64, weights[images[block]]) * (starts[block + 1] - starts[block])
        if events + USUAL_COPIES >= self.states.shape[0]:
            with cython.gil:
                self.make_room(events + events // 4 + USUAL_COPIES)

        out = address(self.event_indices[0])
        for block in range(first, stop):
            source: i32 = starts[block]
            length: i64 = starts[block + 1] - source
            weight: i64 = weights[images[block]]
            for copy in range(USUAL_COPIES):
                out[copy] = source
            if (length > 1) | (weight > USUAL_COPIES):
                for copy in range(weight * length):
                    out[copy] = source + cast(i32, copy % length)
            out += weight * length
        return events

    def find_steps(self, objects: i64) -> cython.void:
        """Merge the recall points that one hit reaches, so that a rare class takes few terms."""
        if self.recall_points is None:
            return
        hits_needed(self.recall_points, objects, self.needed)
        step: i64 = -1
        last_hit: i64 = -1
        share: f64 = 0
        point: i64
        for point in range(self.needed.shape[0]):
            hit: i64 = max(self.needed[point] - 1, 0)
            step += hit != last_hit
            share = share * (hit == last_hit) + self.point_shares[point]  # type: ignore[index]
            self.step_hits[step], self.step_shares[step], last_hit = hit, share, hit
        self.steps = step + 1

    def area(self, hits: i64, objects: i64) -> f64:
        area: f64 = 0
        index: i64 = 0
        if self.recall_points is None:
            for index in range(hits):
                area += self.envelope[index]
            return area / objects
        while index < self.steps and self.step_hits[index] < hits:
            area += self.step_shares[index] * self.envelope[self.step_hits[index]]
            index += 1
        return area
