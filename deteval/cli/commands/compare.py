from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import click

from deteval.analysis.compare import Comparison, Model, compare_all, geometry_of
from deteval.analysis.published import read_published
from deteval.api import evaluate
from deteval.cli.options import bootstrap_options, comparing_options, given, options_of_each, slice_option, with_fields
from deteval.cli.output import (
    PlotFolder,
    deliver,
    json_option,
    output_option,
    plot_options,
    print_remark,
    protect_inputs,
)
from deteval.engine.result import Result
from deteval.engine.summary import RESULT_FORMAT
from deteval.exceptions import InputError
from deteval.loaders.parsers.files import InputFile
from deteval.notes import merged_notes
from deteval.output.display import Displayable
from deteval.output.table import Table


def _is_saved(path: str) -> bool:
    """A folder or a pipe is not. `InputFile` has the message for a file that is missing."""
    return (Path(path).is_file() or not Path(path).exists()) and f'"{RESULT_FORMAT.name}"'.encode() in InputFile(
        path
    ).head


def _models(paths: tuple[str, ...], options: dict[str, Any], outputs: list[Path | None]) -> dict[str, Model]:
    """Predictions are scored against the truth, which comes first. Saved results need none."""
    truth = None if _is_saved(paths[0]) else paths[0]
    paths = paths[bool(truth) :]
    each = options_of_each(options, sum(not _is_saved(path) for path in paths))
    protect_inputs(outputs, [value for own in each for value in own.values()])
    models: dict[str, Model] = {}
    for number, path in enumerate(paths, 1):
        name = f"{path} ({number})" if path in models else path
        if _is_saved(path):
            models[name] = path
        elif truth:
            models[name] = evaluate(truth, path, **each.pop(0))
        else:
            raise InputError(f"{path} is not a saved result. To score predictions, give the truth first.")
    return models


@dataclass(frozen=True, repr=False)
class _Verdicts(Displayable):
    comparisons: list[Comparison]
    failed: list[Comparison]  # at the gate

    @property
    def table(self) -> Table:
        return Table.of_rows(
            [
                {"baseline": each.names[0], "candidate": each.names[1], "metric": name, **asdict(difference)}
                for each in self.comparisons
                for name, difference in each.metrics.items()
            ]
        )

    def to_dict(self) -> dict[str, Any]:
        failed = set(map(id, self.failed))
        return {"comparisons": [each.to_dict() | {"failed": id(each) in failed} for each in self.comparisons]}

    def _parts(self) -> list[str | Table]:
        return [part for each in self.comparisons for part in each._parts()]


def _save_changes(comparisons: list[Comparison], path: Path) -> None:
    rows = [{"candidate": each.names[1], **row} for each in comparisons for row in each.changes.objects]
    Table.of_rows(rows, ["candidate", *comparisons[0].changes.objects.columns]).save(path)


@comparing_options
@bootstrap_options
@click.command("compare")
@click.argument("paths", nargs=-1, required=True, metavar="TRUTH A B [C ...]")
@json_option
@slice_option
@click.option("--score", type=float, help="Count an object as found only from this score up.  [default: any]")
@click.option("--objects", type=Path, metavar="FILE", help="Save each lost and gained object as CSV.")
@click.option(
    "--published",
    metavar="FILE",
    help="Take as baselines the COCO numbers in a table (CSV or Markdown), or in pycocotools' printed summary.",
)
@click.option("--fail-if-worse", is_flag=True, help="Exit with status 1 if a candidate is significantly worse.")
@click.option("--metric", default="mAP", show_default=True, help="The metric that --fail-if-worse reads.")
@click.option(
    "--margin", type=float, help="A loss up to this passes the gate. A gate on saved or published numbers needs it."
)
@output_option("the differences", ".json", ".csv")
@plot_options
def command(
    paths: tuple[str, ...],
    as_json: bool,
    plot: PlotFolder | None,
    slices: tuple[Any, ...],
    score: float | None,
    objects: Path | None,
    outputs: tuple[Path, ...],
    published: str | None,
    fail_if_worse: bool,
    metric: str,
    margin: float | None,
    options: dict[str, Any],
    **bootstrap: Any,
) -> None:
    """Say whether B, C, ... really differ from the baseline A, and where.

    Each is a model's predictions, or a result that `deteval eval --output` saved, which is compared by value.
    If all are saved results, leave out TRUTH.

    \b
    Examples:
      deteval compare instances_val.json old.json new.json --fail-if-worse
      deteval compare old-result.json new-result.json
      deteval compare instances_val.json new.json --published model-zoo.csv
    """
    if not fail_if_worse and (margin is not None or metric != "mAP"):
        raise InputError("--metric and --margin describe the gate. Add --fail-if-worse, or leave them out.")
    protect_inputs([objects, *outputs], [*paths, published, *options.values()])
    models = _models(paths, with_fields(options, slices, bootstrap["groups"]), [objects, *outputs])
    if len(models) < (1 if published else 2):
        raise InputError("Give the truth, the baseline and at least one candidate: deteval compare TRUTH A B.")
    families = [models]
    if published:
        rows = read_published(published, geometry_of(models.values())).items()
        families = [{f"{name} (published)": numbers, **models} for name, numbers in rows]
    settings = dict(slices=slices, score=score, **given(bootstrap))
    comparisons = [each for family in families for each in compare_all(family, **settings).values()]
    failed = [each for each in comparisons if fail_if_worse and each.is_worse(metric, margin=margin)]

    if objects:
        _save_changes(comparisons, objects)
    notes = merged_notes({name: model.notes if isinstance(model, Result) else () for name, model in models.items()})
    if plot:
        plot.save("compare", models, comparisons)
    notes += [note for each in comparisons for note in each.notes]
    text = "\n\n\n".join(each.to_text() for each in comparisons)
    deliver(_Verdicts(comparisons, failed), as_json, outputs, text=text, notes=notes)
    for each in failed:
        loss = -each.metrics[metric].value
        print_remark(f"Failed: {each.names[1]} is worse than {each.names[0]}, by {loss:.4f} {metric}.")
    if failed:
        raise SystemExit(1)
