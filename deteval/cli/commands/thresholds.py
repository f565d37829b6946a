from pathlib import Path
from typing import Any

import click

from deteval.analysis.cutoffs import Cutoffs
from deteval.analysis.image_level import image_roc
from deteval.analysis.miss_rate import froc
from deteval.analysis.rates import Rates, rates_at
from deteval.analysis.thresholds import choose_thresholds
from deteval.api import evaluate
from deteval.cli.options import scoring_options
from deteval.cli.output import (
    NOTES_ON_MAP,
    PlotFolder,
    deliver,
    json_option,
    output_option,
    plot_options,
    protect_inputs,
)
from deteval.engine.protocol import PROTOCOLS
from deteval.exceptions import InputError


@scoring_options
@click.command("thresholds")
@click.argument("truth")
@click.argument("predictions")
@click.option("--beta", type=float, help="Choose for the best F-score with this weight on recall.  [default: 1]")
@click.option("--precision", type=float, help="Choose for the best recall at this precision or more.")
@click.option("--recall", type=float, help="Choose for the best precision at this recall or more.")
@click.option("--fp-per-image", type=float, help="Choose for the best recall within this many false positives.")
@click.option(
    "--per-class/--global", default=None, help="A confidence threshold for each class (the default), or one for all."
)
@click.option("--score", type=float, help="Choose nothing: give the rates at this confidence threshold.")
@click.option(
    "--apply", "saved", type=Path, metavar="FILE", help="Choose nothing: give the rates at saved confidence thresholds."
)
@click.option("--size", metavar="NAME", help="Count only objects in this size range.")
@click.option("--confidence", default=0.95, show_default=True, help="The level of the intervals.")
@click.option("--froc", "with_froc", is_flag=True, help="Add the log-average miss rate and FROC.")
@click.option("--image-level", is_flag=True, help="Add AUC and MCC for whether each class is in the image.")
@output_option("the confidence thresholds and their rates", ".json", ".csv")
@json_option
@plot_options
def command(
    truth: str,
    predictions: str,
    score: float | None,
    saved: Path | None,
    size: str | None,
    confidence: float,
    with_froc: bool,
    image_level: bool,
    outputs: tuple[Path, ...],
    as_json: bool,
    plot: PlotFolder | None,
    options: dict[str, Any],
    **choice: Any,
) -> None:
    """Choose the confidence thresholds to ship, or give precision and recall at some.

    Detections are matched at IoU (for poses, OKS) 0.5, unless --iou gives another.

    \b
    Examples:
      deteval thresholds val.json val_results.json --precision 0.9 --output cutoffs.json
      deteval thresholds test.json test_results.json --apply cutoffs.json
    """
    choice = {name: value for name, value in choice.items() if value is not None}
    if (score is not None) + (saved is not None) + bool(choice.keys() - {"beta"}) > 1:
        raise InputError("Give only one of --score, --apply, and the options that choose confidence thresholds.")
    protect_inputs(outputs, [truth, predictions, saved, *options.values()])
    given = Cutoffs.load(saved) if saved else score
    if isinstance(given, Cutoffs) and "protocol" not in options:
        preset = given.protocol if given.protocol in PROTOCOLS else None
        options = {"protocol": preset, "geometry": given.geometry} | options
    result = evaluate(truth, predictions, **options)

    iou = result.protocol.iou_thresholds[result.cell().threshold] if "iou_thresholds" in options else None
    rates: Rates
    if given is None:
        rates = choose_thresholds(result, iou=iou, size=size or "all", confidence=confidence, **choice)
    else:
        rates = rates_at(result, given, iou=iou, size=size, confidence=confidence, **choice)
    extras: dict[str, Any] = {}
    if with_froc:
        extras["froc"] = froc(result, iou=rates.iou, size=rates.size)
    if image_level:
        extras["image_level"] = image_roc(result, rates.cutoffs, confidence=confidence)

    if plot:
        plot.save("thresholds", result, rates, extras.get("froc"), extras.get("image_level"))
    views = [rates, *extras.values()]
    deliver(
        rates,
        as_json,
        outputs,
        text="\n\n".join(view.to_text(None) for view in views),
        entries={name: view.to_dict() for name, view in extras.items()},
        notes=[note for view in (result, *views) for note in view.notes if note.code not in NOTES_ON_MAP],
    )
