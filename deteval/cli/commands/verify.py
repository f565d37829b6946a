from pathlib import Path
from typing import Any

import click

from deteval.analysis.verify import verify
from deteval.cli.options import scoring_options
from deteval.cli.output import deliver, json_option, output_option, protect_inputs


@scoring_options
@click.command("verify")
@click.argument("truth")
@click.argument("predictions")
@output_option("the numbers of both", ".json", ".csv")
@json_option
def command(truth: str, predictions: str, outputs: tuple[Path, ...], as_json: bool, options: dict[str, Any]) -> None:
    """Run the real pycocotools on the same input, and compare.

    A difference is given its cause, and the cause is checked by running pycocotools again with it mended. The
    exit status is 1 only if a difference remains. This takes as long as pycocotools does.
    """
    protect_inputs(outputs, [truth, predictions, *options.values()])
    verification = verify(truth, predictions, **options)
    deliver(verification, as_json, outputs)
    if verification.verdict == "unexplained":
        raise SystemExit(1)
