from pathlib import Path
from typing import Any

import click

from deteval.analysis.errors import ErrorAnalysis, find_errors
from deteval.analysis.outcomes import USUAL_SCORE
from deteval.api import evaluate
from deteval.cli.options import scoring_options, slice_option, with_fields
from deteval.cli.output import PlotFolder, deliver, json_option, output_option, plot_options, protect_inputs
from deteval.output.table import Table

TABLES = ("costs", "class-costs", "mistakes", "confusion", "calibration", "worst-images", "label-errors", "slices")


def _tables(found: ErrorAnalysis) -> list[Table | None]:
    rows = [{"by": each.by, **row} for each in found.slices for row in each.table]
    return [
        found.breakdown.table,
        found.breakdown.per_class,
        found.breakdown.mistakes,
        found.confusion.cells if found.confusion else None,
        found.calibration.bins if found.calibration else None,
        found.worst_images,
        found.label_errors,
        Table.of_rows(rows) if rows else None,
    ]


@scoring_options
@click.command("errors")
@click.argument("truth")
@click.argument("predictions")
@json_option
@click.option(
    "--score",
    type=float,
    default=USUAL_SCORE,
    show_default=True,
    help="The lowest score that counts in the confusion matrix, the worst images and the label errors.",
)
@click.option("--background-iou", type=float, help="What overlaps nothing more is background.  [default: 0.1]")
@click.option("--bins", default=10, show_default=True, help="How many bins the calibration has.")
@slice_option
@click.option("--tables", type=Path, metavar="FOLDER", help="Save every table in full, as CSV files in this folder.")
@output_option("the findings", ".json")
@plot_options
def command(
    truth: str,
    predictions: str,
    as_json: bool,
    plot: PlotFolder | None,
    tables: Path | None,
    outputs: tuple[Path, ...],
    options: dict[str, Any],
    **questions: Any,
) -> None:
    """Say what goes wrong: the cost of each kind of error, confused classes, calibration, and suspect labels.

    Everything is measured at IoU (for poses, OKS) 0.5, or at the first threshold of --iou if that leaves 0.5 out.

    \b
    Examples:
      deteval errors instances_val.json results.json
      deteval errors instances_val.json results.json --iou 0.75 --slice size --slice weather --tables errors/
    """
    paths = [tables / f"{name}.csv" for name in TABLES] if tables else []
    protect_inputs([*paths, *outputs], [truth, predictions, *options.values()])
    result = evaluate(truth, predictions, **with_fields(options, questions["slices"]))
    found = find_errors(result, **questions)
    for path, table in zip(paths, _tables(found) if paths else [], strict=True):
        if table is not None:
            table.save(path)
    if plot:
        plot.save("errors", found)
    deliver(found, as_json, outputs, notes=[*result.notes, *found.notes])
