from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np

from deteval._system.parallel import thread_count
from deteval.binary.report import roc_report
from deteval.cli.output import PlotFolder, deliver, json_option, output_option, plot_options, protect_inputs
from deteval.exceptions import InputError, counted
from deteval.notes import Note


@click.command("roc")
@click.argument("table")
@click.option("--label", required=True, metavar="COLUMN", help="The true class of each row.")
@click.option("--score", "scores", multiple=True, metavar="COLUMN", help="A model's scores. May be repeated.")
@click.option("--predicted", multiple=True, metavar="COLUMN", help="A model that gives only labels. May be repeated.")
@click.option("--positive", multiple=True, metavar="CLASS", help="The class that high scores stand for.")
@click.option("--negative", multiple=True, metavar="CLASS", help="The other class. With more than two, name them all.")
@click.option("--weight", metavar="COLUMN", help="The weight of each row.")
@click.option("--drop-missing", is_flag=True, help="Leave out the rows that are empty or NA in any of these columns.")
@click.option("--threshold", type=float, help="Give the rates here, not at the best Youden's index.")
@click.option("--max-fpr", type=float, help="Add the partial AUC up to this false positive rate.")
@click.option("--confidence", default=0.95, show_default=True, help="The level of the intervals.")
@click.option("--cutoffs", type=Path, metavar="FILE", help="Save the rates at every threshold as CSV.")
@output_option("the result", ".json")
@click.option("--threads", type=int, help="How many threads to read with.  [default: its share of the CPUs]")
@json_option
@plot_options
def command(
    table: str,
    label: str,
    scores: tuple[str, ...],
    predicted: tuple[str, ...],
    positive: tuple[str, ...],
    negative: tuple[str, ...],
    weight: str | None,
    drop_missing: bool,
    cutoffs: Path | None,
    outputs: tuple[Path, ...],
    threads: int | None,
    as_json: bool,
    plot: PlotFolder | None,
    **options: Any,
) -> None:
    """Score classifiers from a TABLE: AUC, AP, DeLong's tests, and the rates at a threshold.

    TABLE is CSV, TSV, Parquet or JSON Lines, with a row for each sample.

    \b
    Example:
      deteval roc scores.csv --label outcome --positive Poor --score s100b --score ndka
    """
    from deteval.cli.labels import missing_rows, positive_rows
    from deteval.loaders.parsers.table import read_table

    if not scores and (cutoffs or not predicted):
        raise InputError(
            "Name a column of scores with --score" + ("." if cutoffs else ", or of labels with --predicted.")
        )
    protect_inputs([cutoffs, *outputs], [table])
    sheet = read_table(table, threads=thread_count(threads))
    notes = []
    if drop_missing:
        used = [label, *scores, *predicted, *([weight] if weight else [])]
        is_missing = np.logical_or.reduce([missing_rows(sheet, name) for name in used])
        if is_missing.any():
            sheet = sheet.take(~is_missing)
            notes.append(Note("dropped-rows", f"Left out {counted(is_missing.sum(), 'row')} with a missing value."))
    if not len(sheet):
        raise InputError(f"{sheet.source} has no rows to score.")

    is_positive = positive_rows(sheet, label, predicted, positive, negative)
    report = roc_report(
        is_positive[label],
        {name: sheet.numbers(name) for name in scores},
        predicted={name: is_positive[name] for name in predicted},
        sample_weight=sheet.numbers(weight) if weight else None,
        **options,
    )
    report = replace(report, notes=(*notes, *report.notes))
    if cutoffs:
        report.cutoff_table().save(cutoffs)
    if plot:
        plot.save("roc", report)
    deliver(report, as_json, outputs, text=report.to_text(None))
