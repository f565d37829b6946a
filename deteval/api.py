"""`evaluate`: from whatever the user has to a result."""

from dataclasses import replace
from typing import Unpack

from deteval.checks.notes import with_notes
from deteval.checks.screening import looks_misread
from deteval.engine.data import GroundTruth, Predictions
from deteval.engine.prepare import prepare, protocol_for
from deteval.engine.result import Result, score
from deteval.loaders import PredictionSource, TruthSource, load_inputs
from deteval.loaders.join import UnknownImages
from deteval.loaders.options import EvaluateOptions, parse_options


def evaluate(truth: TruthSource, predictions: PredictionSource, **options: Unpack[EvaluateOptions]) -> Result:
    """Score a detector's predictions against the ground truth.

    Args:
        truth: A file or folder in any format of docs/formats.md, parsed COCO JSON, a data frame, or
            `load_truth`'s result.
        predictions: Likewise, or `load_predictions`' result.
        **options: How to read the inputs, and the rules to score them by; docs/options.md has them all. The usual
            ones are `protocol` (a preset's name, a TOML file or a `Protocol`), `geometry`, `box_format`,
            `class_map`, `classes`, `image_ids`, and rules such as `iou_thresholds=[0.3]` or `caps=None`.

    Returns:
        The metrics, each class's AP, the curves and the notes on the input.

    Raises:
        InputError: The input cannot be scored; the message names the file, the record and the field. Or it is
            clearly misread; the message gives the cause, both scores and the option to pass (docs/diagnosis.md).

    >>> truth = {
    ...     "images": [{"id": 1}],
    ...     "categories": [{"id": 7, "name": "cat"}],
    ...     "annotations": [{"image_id": 1, "category_id": 7, "bbox": [10, 10, 50, 50]}],
    ... }
    >>> found = [{"image_id": 1, "category_id": 7, "bbox": [10, 10, 50, 41], "score": 0.9}]
    >>> round(evaluate(truth, found).metrics["mAP"], 3)
    0.7
    """
    parsed = parse_options(options)

    def scorer(truth: GroundTruth, predictions: Predictions) -> Result:
        protocol = protocol_for(truth, parsed.protocol, parsed.rules)
        chosen = prepare(truth, predictions, protocol, parsed.image_ids, parsed.classes)
        return score(*chosen, protocol, parsed.threads)

    try:
        inputs = load_inputs(truth, predictions, parsed)
    except UnknownImages as error:
        from deteval.checks.diagnosis import explain_unknown_images

        raise (error if "image_map" in parsed.predictions else explain_unknown_images(error, scorer)) from None
    result = scorer(*inputs)
    if looks_misread(result):  # rare, and only then is the slower diagnosis imported and run
        from deteval.checks.diagnosis import raise_if_misread

        diagnosis_notes = raise_if_misread(result, inputs, scorer, (truth, predictions), options)
        result = replace(result, input_notes=result.input_notes + diagnosis_notes)
    return with_notes(result)
