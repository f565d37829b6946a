from pathlib import Path
from typing import Any

import click

from deteval.cli.options import (
    Parsed,
    bootstrap_options,
    evaluator_for,
    given,
    scheduler_option,
    scoring_options,
    slice_option,
    with_fields,
)
from deteval.cli.output import (
    PlotFolder,
    deliver,
    json_option,
    output_option,
    plot_options,
    print_notes,
    print_remark,
    protect_inputs,
)
from deteval.engine.result import Result
from deteval.exceptions import InputError, unknown_choice
from deteval.output.table import SHOWN_ROWS, printable, shown


def _gate(text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    if not 0 <= float(value) <= 1:
        raise ValueError(text)
    return name.strip() or "mAP", float(value)


def _analyses(
    result: Result, with_intervals: bool, slicings: tuple[Any, ...], bootstrap: dict[str, Any]
) -> tuple[dict[str, Any], list[Any]]:
    """What was asked for beyond the summary: its entries in the JSON document, and the results to print."""
    if with_intervals:
        from deteval.analysis.intervals import intervals

        found = intervals(result, slices=slicings, **bootstrap)
        return {"intervals": found.to_dict(), "slices": [each.to_dict() for each in found.slices]}, [found]
    if slicings:
        from deteval.analysis.slicing import slices

        tables = [slices(result, by, edges=edges) for by, edges in slicings]
        return {"slices": [each.to_dict() for each in tables]}, tables
    return {}, []


@scoring_options
@bootstrap_options
@click.command("eval")
@click.argument("truth")
@click.argument("predictions")
@json_option
@click.option(
    "--style",
    type=click.Choice(["table", "coco"]),
    default="table",
    help="Print a table, or the lines that pycocotools prints.",
)
@click.option("--per-class", is_flag=True, help="List every class, however many there are.")
@output_option("the result", ".json", ".csv")
@click.option("--detections", type=Path, metavar="FILE", help="Save each detection's outcome and object as CSV.")
@click.option(
    "--fail-under",
    "gates",
    type=Parsed(_gate, "metric=value", "mAP=0.4, with a value from 0 to 1"),
    multiple=True,
    help="Exit with status 1 if a metric is lower, or undefined. May be repeated.",
)
@slice_option
@click.option("--intervals", is_flag=True, help="Add bootstrap intervals for the metrics, classes and slices.")
@scheduler_option
@plot_options
def command(
    truth: str,
    predictions: str,
    as_json: bool,
    plot: PlotFolder | None,
    style: str,
    per_class: bool,
    outputs: tuple[Path, ...],
    detections: Path | None,
    gates: tuple[tuple[str, float], ...],
    slices: tuple[Any, ...],
    intervals: bool,
    scheduler: str | None,
    options: dict[str, Any],
    **bootstrap: Any,
) -> None:
    """Score PREDICTIONS against TRUTH: mAP, recall, and each class's AP.

    \b
    Examples:
      deteval eval instances_val.json results.json
      deteval eval instances_val.json results.json --fail-under mAP=0.4 --output result.json
    """
    if as_json and style == "coco":
        raise InputError("--json and --style coco both write to standard output; use --output for the JSON.")
    if (bootstrap := given(bootstrap)) and not intervals:
        raise InputError(f"--{next(iter(bootstrap))} describes the intervals. Add --intervals, or leave it out.")
    protect_inputs([*outputs, detections], [truth, predictions, *options.values()])
    options = with_fields(options, slices, bootstrap.get("groups"))
    result = evaluator_for(scheduler)(truth, predictions, **options)
    for name, _ in gates:
        if name not in result.metrics:
            raise unknown_choice("metric", name, result.metrics)

    summary = result.summary
    entries, analyses = _analyses(result, intervals, slices, bootstrap)
    if detections:
        result.detections().save(detections)
    if plot:
        plot.save("eval", result, analyses[0] if intervals else None)
    texts = [summary.to_coco_text() if style == "coco" else summary.to_text(every_class=per_class)]
    if summary.input_summary and style != "coco":
        texts.insert(0, "\n".join(map(printable, str(summary.input_summary).split("\n"))))
    texts += [analysis.to_text(None if per_class else SHOWN_ROWS) for analysis in analyses]
    deliver(summary, as_json, outputs, text="\n\n".join(texts), entries=entries)
    print_notes(note for analysis in analyses for note in analysis.notes)

    failed = [(name, least) for name, least in gates if not result.metrics[name] >= least]
    for name, least in failed:
        value = result.metrics[name]
        print_remark(f"Failed: {name} is {value if value < least else shown(value)}, and must be at least {least}.")
    if failed:
        raise SystemExit(1)
