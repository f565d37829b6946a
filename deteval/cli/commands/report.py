from pathlib import Path
from typing import Any

import click

from deteval.api import evaluate
from deteval.cli.options import bootstrap_options, comparing_options, given, options_of_each, with_fields
from deteval.cli.output import deliver, json_option, protect_inputs


def _model_names(paths: tuple[str, ...]) -> list[str]:
    """The shortest ends of the paths that tell them apart. The page is sent on, so it holds no more of them."""
    parts = [Path(path).absolute().parts for path in paths]
    for depth in range(1, max(map(len, parts))):
        if len(set(names := ["/".join(each[-depth:]) for each in parts])) == len(names):
            return names
    return [f"{each[-1]} ({number})" for number, each in enumerate(parts, 1)]


@comparing_options
@bootstrap_options
@click.command("report")
@click.argument("truth")
@click.argument("predictions", nargs=-1, required=True)
@click.option(
    "-o", "--output", type=Path, default="report.html", show_default=True, metavar="FILE", help="Where to save."
)
@click.option("--title", help="The page's heading.")
@click.option(
    "--score", type=float, help="The lowest score that counts in the confusion matrix and gallery.  [default: 0.25]"
)
@json_option
def command(
    truth: str, predictions: tuple[str, ...], output: Path, as_json: bool, options: dict[str, Any], **settings: Any
) -> None:
    """Write one HTML file that shows the scores, what costs the most, and the worst mistakes.

    With --images, the mistakes are shown as crops of the images. With several PREDICTIONS, the first is the
    baseline, and the page adds the differences and the objects lost.

    \b
    Examples:
      deteval report instances_val.json results.json --images val2017 --output report.html
      deteval report instances_val.json old.json new.json
    """
    from deteval.visual.report import page_path, write_report

    each = options_of_each(with_fields(options, (), settings["groups"]), len(predictions))
    protect_inputs([page_path(output)], [truth, *predictions, *(value for own in each for value in own.values())])
    models = zip(_model_names(predictions), predictions, each, strict=True)
    results = {name: evaluate(truth, path, **own) for name, path, own in models}
    deliver(write_report(results, output, images=options.get("images"), **given(settings)), as_json)
