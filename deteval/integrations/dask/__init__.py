"""Score sharded boxes on a Dask cluster: match by image, regroup by class, and trace curves by class.

The shards are read twice: first for a summary, from which the work is planned, and then to be matched. Every
value on the cluster is the outcome of a task, so the scheduler can make again whatever a lost worker held.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral
from operator import getitem
from typing import Any, Unpack

from distributed import Client, KilledWorker

from deteval._system.files import PathLike
from deteval.engine.data import GroundTruth
from deteval.engine.prepare import protocol_for
from deteval.engine.protocol import Protocol
from deteval.engine.result import Result
from deteval.exceptions import InputError, excerpt
from deteval.geometry.boxes import NORMALISED
from deteval.integrations.dask.shards import Shards, ShardSummary, merged, summary_of
from deteval.integrations.dask.tasks import (
    WorkPlan,
    gather_result,
    match_part,
    parts_of,
    plan_for,
    split_shard,
    trace_group,
)
from deteval.loaders.options import EvaluateOptions, parse_options

__all__ = ["evaluate"]

PART_SIZE = 1_000_000
MERGED_TOGETHER = 8  # summaries
WORKER_TIMEOUT = 30  # seconds, for a cluster without workers to get one


def evaluate(
    truth: PathLike,
    predictions: PathLike,
    *,
    client: Client | str,
    part_size: int = PART_SIZE,
    **options: Unpack[EvaluateOptions],
) -> Result:
    """Give the numbers that `deteval.evaluate` gives for the same paths and options, to the last bit.

    Args:
        truth: A folder of Parquet or JSON Lines shards, or any one input that a worker can hold.
        predictions: Likewise.
        client: A Dask client, or its scheduler's address. The workers must see the files at the same paths.
        part_size: About how many boxes a task takes. It decides the memory that a worker needs, and no result.
        **options: As for `deteval.evaluate`. `threads` has no effect, since each task runs on a worker's thread.

    Returns:
        A result with the metrics, classes, interpolated curves and notes, but no row for each detection.

    Raises:
        InputError: The input cannot be scored, the scheduler cannot be reached, or the workers ran out of memory.

    >>> evaluate("truth/", "predictions/", client="tcp://scheduler:8786").metrics["mAP"]  # doctest: +SKIP
    """
    parsed = parse_options(options)
    if not isinstance(part_size, Integral) or part_size < 1:
        raise InputError(f"part_size is {excerpt(part_size)}; give a number of boxes, such as {PART_SIZE:_}.")
    sides = [Shards.of(truth, True, parsed.truth), Shards.of(predictions, False, parsed.predictions)]

    with _connected(client) as client:
        sides = [_with_table_format(client, shards) for shards in sides]
        of_truth_shards, objects = _survey(client, sides[0], None)
        protocol, has_hierarchy = client.submit(_rules_for, objects, parsed.protocol, parsed.rules, pure=False).result()
        if has_hierarchy:
            sides[0] = replace(sides[0], with_ancestors=True)
            of_truth_shards, objects = _survey(client, sides[0], None)
        of_found_shards, found = _survey(client, sides[1], objects)
        plan = client.submit(plan_for, objects, found, protocol, parsed, part_size, pure=False)
        touched = [
            client.gather(client.map(parts_of, summaries, is_truth=shards.is_truth, plan=plan, pure=False))
            for shards, summaries in zip(sides, (of_truth_shards, of_found_shards), strict=True)
        ]
        del of_truth_shards, of_found_shards, found  # the workers keep whatever a future here refers to
        result: Result = _score(client, sides, touched, objects, plan).result()
        return result


@contextmanager
def _connected(client: Client | str) -> Iterator[Client]:
    if not isinstance(client, Client):
        if not isinstance(client, str) or not client.strip():
            raise InputError(f"The scheduler is {excerpt(client)}. Give a Dask client, or an address.")
        try:
            own = Client(client, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot reach a Dask scheduler at {excerpt(client)}: {error}.") from None
        with own, _connected(own):
            try:
                own.submit(int, pure=False).result(WORKER_TIMEOUT)  # an adaptive cluster starts workers only for a task
            except TimeoutError:
                raise InputError(f"The Dask scheduler at {client} has no free workers. Start one.") from None
            yield own
        return
    try:
        yield client
    except KilledWorker as error:
        raise InputError(
            f"Workers died again and again on the task {error.task}, most likely for want of memory. Give each "
            "worker more, or write smaller shards."
        ) from error


def _with_table_format(client: Client, shards: Shards) -> Shards:
    """Boxes are fractions only if those of every shard are. The first shard nearly always settles that."""
    if not shards.are_tables:
        return shards
    formats: list[str] = []
    for indices in range(1), range(1, len(shards.paths)):
        formats += filter(None, client.gather(client.map(shards.own_format, indices, pure=False)))
        if in_pixels := [name for name in formats if not name.endswith(NORMALISED)]:
            return replace(shards, table_format=in_pixels[0])
    return replace(shards, table_format=next(iter(formats), None))


def _survey(client: Client, shards: Shards, truth: Any) -> tuple[list[Any], Any]:
    """Futures of each shard's summary, and of the whole input's."""
    level = each = client.map(_outline, range(len(shards.paths)), shards=shards, truth=truth, pure=False)
    while level is each or len(level) > 1:
        runs = [level[first : first + MERGED_TOGETHER] for first in range(0, len(level), MERGED_TOGETHER)]
        level = [client.submit(merged, run, shards.source, pure=False) for run in runs]
    return each, level[0]


def _outline(index: int, shards: Shards, truth: ShardSummary[GroundTruth] | None) -> ShardSummary[Any]:
    return summary_of(shards.read(index, None if truth is None else truth.sample))


def _rules_for(truth: ShardSummary[GroundTruth], given: Any, rules: dict[str, Any]) -> tuple[Protocol, bool]:
    protocol = protocol_for(truth.sample, given, rules)
    return protocol, protocol.hierarchy and bool(truth.sample.hierarchy)


def _sizes(plan: WorkPlan) -> tuple[int, int]:
    return len(plan.parts), len(plan.groups)


def _score(client: Client, sides: list[Shards], touched: list[Any], truth: Any, plan: Any) -> Any:
    """The future of the result. `touched` lists the parts of each shard of each side; `truth` and `plan` are futures.

    Each step has priority over the one that feeds it, so that boxes are matched and dropped before more are read.
    """
    parts, groups = client.submit(_sizes, plan, pure=False).result()

    def apart(future: Any, count: int) -> Any:
        return client.map(getitem, [future] * count, range(count), priority=2, pure=False)

    pieces: list[tuple[list[Any], list[Any]]] = [([], []) for _ in range(parts)]
    for side, shards in enumerate(sides):
        for index, own in enumerate(touched[side]):
            split = client.submit(split_shard, shards, index, truth, plan, own, pure=False)
            for part, piece in zip(own, apart(split, len(own)), strict=True):
                pieces[part][side].append(piece)
    matched = []
    for part in range(parts):
        matched.append(apart(client.submit(match_part, *pieces[part], plan, part, priority=1, pure=False), groups + 1))
        pieces[part] = [], []
    part_summaries, *shares = map(list, zip(*matched, strict=True))
    traced = [client.submit(trace_group, shares[group], pure=False) for group in range(groups)]
    return client.submit(gather_result, plan, part_summaries, traced, pure=False)
