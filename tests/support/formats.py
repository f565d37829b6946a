"""The sample in every format, and a way to compare what was loaded."""

import shutil
from pathlib import Path

from deteval.loaders.ids import file_names, stem

SAMPLES = Path(__file__).parents[2] / "fixtures" / "formats"


def copy_samples(folder):
    return Path(shutil.copytree(SAMPLES, folder / "samples"))


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def rows(loaded, digits=4):
    """(image stem, class name, corners) for each box, with the score if it has one, in a fixed order."""
    stems, classes = list(map(stem, file_names(loaded.images))), loaded.classes.labels()
    scores = [(score,) for score in loaded.score.tolist()] if hasattr(loaded, "score") else [()] * len(loaded)
    columns = loaded.image, loaded.label, loaded.boxes.corners().round(digits).tolist(), scores
    return sorted(
        (stems[image], classes[label], *box, *score) for image, label, box, score in zip(*columns, strict=True)
    )


def codes(loaded):
    return [note.code for note in loaded.notes]
