from pathlib import Path
from typing import Any

import click

from deteval.cli.options import flags_of
from deteval.cli.output import deliver, json_option
from deteval.conversion import KINDS, convert, writers
from deteval.loaders.options import LoadOptions


@click.command("convert")
@click.argument("source")
@click.argument("output", type=Path)
@click.option(
    "--to",
    type=click.Choice([*writers(), "table"], case_sensitive=False),
    help="The format to write.  [default: by OUTPUT's suffix]",
)
@click.option("--truth", metavar="PATH", help="Give predictions the image ids, classes and sizes of this truth.")
@click.option("--kind", type=click.Choice(KINDS), help="What SOURCE holds.  [default: predictions if it has scores]")
@click.option("--overwrite", is_flag=True, help="Replace what is there.")
@json_option
def command(source: str, output: Path, as_json: bool, **options: Any) -> None:
    """Write annotations or predictions in another format, and say what it cannot hold.

    --format, --box-format, --names and --columns describe SOURCE, whatever it holds.

    \b
    Examples:
      deteval convert data.yaml instances_val.json --split val
      deteval convert instances_val.json dataset --to yolo
      deteval convert runs/predict/labels results.json --truth instances_val.json
    """
    written = convert(source, output, **{name: value for name, value in options.items() if value not in (None, ())})
    deliver(written, as_json)


command.params += flags_of(LoadOptions)
