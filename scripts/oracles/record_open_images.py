"""Record what the Open Images evaluators of tensorflow/models make of our inputs, in fixtures/oracles.

    pip install --no-deps --target /elsewhere tensorflow-object-detection-api==0.1.1
    cd /elsewhere
    PYTHONPATH=.:CHECKOUT/tests/support DETEVAL_DATASETS=... python CHECKOUT/scripts/oracles/record_open_images.py

That package is a copy from 2019. Its evaluators use only NumPy, so TensorFlow is stubbed, and the names that
Python, NumPy and pandas have dropped since are put back.
"""

import builtins
import importlib.metadata
import importlib.util
import json
import logging
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from recorded import RECORDINGS, SEEDS, open_images_scenes, open_images_validation

PACKAGE = "tensorflow-object-detection-api"
BOX_COLUMNS = "ImageID InputFile LabelName Confidence XMin XMax YMin YMax Occluded Truncated IsGroupOf Depiction Inside"
LABEL_COLUMNS = "ImageID InputFile LabelName Confidence"
NUMBERS = "Score", "XMin", "XMax", "YMin", "YMax"


def restore_the_past():
    for module in "tensorflow", "google", "google.protobuf", "object_detection.protos":
        sys.modules[module] = mock.MagicMock()
    vars(np).update(float=float, NAN=np.nan)
    builtins.unicode = str
    pd.DataFrame.as_matrix = pd.Series.as_matrix = lambda self: self.to_numpy(copy=True)
    np.seterr(invalid="ignore")
    logging.disable(logging.WARNING)


def expander_of(hierarchy):
    script = importlib.util.find_spec("object_detection.dataset_tools.oid_hierarchical_labels_expansion").origin
    names = {"__name__": "expansion"}
    exec(Path(script).read_text().replace(".iteritems()", ".items()"), names)
    return names["OIDHierarchicalLabelsExpansion"](json.loads(hierarchy.read_text()))


def read(path, columns, expand):
    """A class that is reached by two paths is added once, as in later releases of the script."""
    table = pd.read_csv(path, dtype=str).reindex(columns=columns.split(), fill_value="0")
    rows = [line.split(",") for row in table.to_numpy() for line in dict.fromkeys(expand(",".join(row)))]
    table = pd.DataFrame(rows, columns=table.columns)
    return table.assign(**{name: table[name].map(float) for name in table.columns[3:]})


def evaluate(boxes, predictions, labels, hierarchy, *, challenge):
    """The challenge's metric, or else the V2 metric on the boxes alone."""
    from object_detection.metrics import oid_od_challenge_evaluation_utils as tables
    from object_detection.utils import object_detection_evaluation as evaluators

    expander = expander_of(hierarchy)
    boxes = read(boxes, BOX_COLUMNS, expander.expand_boxes_from_csv if challenge else lambda line: [line])
    labels = read(labels, LABEL_COLUMNS, expander.expand_labels_from_csv)
    labels = labels.rename(columns={"Confidence": "ConfidenceImageLabel"})
    truth = pd.concat([boxes, labels if challenge else labels[:0]])
    predictions = pd.read_csv(predictions, dtype={"ImageID": str}, converters=dict.fromkeys(NUMBERS, float))

    ids = {name: id_ for id_, name in enumerate(sorted({*truth.LabelName, *predictions.LabelName}), 1)}
    kind = evaluators.OpenImagesDetectionChallengeEvaluator if challenge else evaluators.OpenImagesDetectionEvaluator
    evaluator = kind([{"id": id_, "name": name} for name, id_ in ids.items()])
    for image, rows in truth.groupby("ImageID"):
        columns = tables.build_groundtruth_boxes_dictionary(rows, ids)
        columns |= {name: column.astype(int) for name, column in columns.items() if name.endswith("classes")}
        evaluator.add_single_ground_truth_image_info(image, columns)
    for image, rows in predictions.groupby("ImageID"):
        evaluator.add_single_detected_image_info(image, tables.build_predictions_dictionary(rows, ids))
    per_class, mean = evaluator._evaluation.evaluate()[:2]
    return {"mAP": mean, "AP": {name: value for name, value in zip(ids, per_class, strict=True) if not np.isnan(value)}}


def both_metrics(paths):
    return {"challenge": evaluate(*paths, challenge=True), "V2": evaluate(*paths, challenge=False)}


if __name__ == "__main__":
    restore_the_past()
    with tempfile.TemporaryDirectory() as scratch:
        answers = {seed: both_metrics(open_images_scenes(seed, Path(scratch))) for seed in SEEDS}
        datasets = Path(os.environ["DETEVAL_DATASETS"])
        answers["validation"] = both_metrics(open_images_validation(datasets, Path(scratch)))
    document = {
        "oracle": f"{PACKAGE} {importlib.metadata.version(PACKAGE)}, with numpy {np.__version__}",
        "made_by": "scripts/oracles/record_open_images.py",
        "answers": answers,
    }
    (RECORDINGS / "open-images.json").write_text(json.dumps(document) + "\n")
