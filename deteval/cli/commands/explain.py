from pathlib import Path
from typing import Any

import click

from deteval.analysis.explain import explain
from deteval.cli.options import input_options
from deteval.cli.output import PlotFolder, deliver, json_option, output_option, plot_options, protect_inputs


@input_options
@click.command("explain")
@click.argument("truth")
@click.argument("predictions")
@click.option("--from", "from_", metavar="PROTOCOL", help="The protocol to start from: a preset or a TOML file.")
@click.option("--to", metavar="PROTOCOL", help="The protocol to arrive at.")
@output_option("the explanation", ".json")
@json_option
@plot_options
def command(
    truth: str,
    predictions: str,
    from_: str | None,
    to: str | None,
    outputs: tuple[Path, ...],
    as_json: bool,
    plot: PlotFolder | None,
    options: dict[str, Any],
) -> None:
    """Say why two protocols give different mAPs, a rule at a time.

    With neither --from nor --to, show the score under every protocol that the data allows. With one of them,
    the other is the protocol that `deteval eval` would use.

    \b
    Example:
      deteval explain instances_val.json results.json --from ultralytics-legacy --to coco
    """
    protect_inputs(outputs, [truth, predictions, from_, to, *options.values()])
    explanation = explain(truth, predictions, from_=from_, to=to, **options)
    if plot:
        plot.save("explain", explanation)
    deliver(explanation, as_json, outputs, text=explanation.to_text(None))
