from pathlib import Path
from typing import Any

import click

from deteval.analysis.breakdown import KINDS
from deteval.analysis.outcomes import USUAL_SCORE
from deteval.api import evaluate
from deteval.cli.options import NAMES, scoring_options
from deteval.cli.output import NOTES_ON_MAP, deliver, json_option
from deteval.exceptions import InputError


@scoring_options
@click.command("draw")
@click.argument("truth")
@click.argument("predictions")
@click.option(
    "-o", "--output", type=Path, default="overlays", show_default=True, metavar="FOLDER", help="Where to save."
)
@click.option("--score", type=float, default=USUAL_SCORE, show_default=True, help="The lowest score that is drawn.")
@click.option("--show", type=NAMES, help="Draw only these classes, by id or name: a,b,c or @FILE.")
@click.option(
    "--kind",
    "kinds",
    type=click.Choice(KINDS, case_sensitive=False),
    multiple=True,
    help="Draw only this kind of error. May be repeated.",
)
@click.option("--worst", type=click.IntRange(1), metavar="N", help="Draw only the N images with the most mistakes.")
@json_option
def command(
    truth: str,
    predictions: str,
    output: Path,
    show: list[str] | None,
    kinds: tuple[str, ...],
    as_json: bool,
    options: dict[str, Any],
    **choice: Any,
) -> None:
    """Draw true positives, false positives and missed objects on the images in --images.

    True positives are solid, false positives dashed, missed objects have bold corners, and what is ignored is
    dotted. Matches are at IoU (for poses, OKS) 0.5, or at the first threshold of --iou if that leaves 0.5 out.

    \b
    Examples:
      deteval draw instances_val.json results.json --images val2017 --worst 20
      deteval draw instances_val.json results.json --images val2017 --show person --kind missed
    """
    from deteval.visual.overlay import draw_images
    from deteval.visual.painting import opencv

    if not options.get("images"):
        raise InputError("Give the folder of the images: --images FOLDER.")
    opencv()
    result = evaluate(truth, predictions, **options)
    classes = show or options.get("classes")
    album = draw_images(result, options["images"], output, classes=classes, kinds=kinds or None, **choice)
    if (album.missing or album.broken) and not len(album.drawn):
        raise InputError(" ".join(["Nothing could be drawn. Check --images.", *(note.message for note in album.notes)]))
    deliver(album, as_json, notes=[note for note in (*result.notes, *album.notes) if note.code not in NOTES_ON_MAP])
