"""Make the pictures of the README and the manual from fixtures/example. It needs Chromium on the PATH."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageOps
from playwright.sync_api import sync_playwright

import deteval
from deteval.analysis.errors import find_errors
from deteval.analysis.intervals import intervals
from deteval.visual import plots
from deteval.visual.overlay import draw_images
from deteval.visual.report import write_report

ROOT = Path(__file__).resolve().parents[1]
EXAMPLE, PICTURES = ROOT / "fixtures" / "example", ROOT / "docs" / "images"
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
# The README has room for one screen, so it leaves out the middle of the page and all but one row of the gallery.
ABRIDGED = "#errors, .card:nth-child(n + 7), .more, .tools:has(#filters), footer { display: none }"
ABRIDGED += " .chart { height: 200px } body { padding-bottom: 24px } section { margin-top: 20px }"


def save(picture, name):
    picture.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=2).save(PICTURES / name, optimize=True)


def report_picture(result, scratch):
    page_path = write_report(result, scratch / "report.html", images=EXAMPLE / "images", title="Geometry").output
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE).new_page()
        page.goto(page_path.as_uri())
        page.add_style_tag(content=ABRIDGED)
        page.set_viewport_size({"width": 1240, "height": 800})
        page.evaluate("fitCharts()")
        page.screenshot(path=PICTURES / "report.png", full_page=True)


def overlay_picture(result, scratch):
    album = draw_images(result, EXAMPLE / "images", scratch / "overlays", worst=1)
    save(Image.open(album.output / album.drawn["file"][0]), "overlay.png")


def geometries_picture(scratch):
    """One scene of each geometry, side by side."""
    scenes = {"rotated": ("rotated", 2), "mask": ("masks", 7), "keypoints": ("poses", 1)}
    panels = []
    for geometry, (name, scene) in scenes.items():
        files = EXAMPLE / name / "truth.json", EXAMPLE / name / "predictions.json"
        images = (EXAMPLE if geometry == "mask" else EXAMPLE / name) / "images"
        album = draw_images(deteval.evaluate(*files, geometry=geometry, image_ids=[scene]), images, scratch / name)
        panels.append(ImageOps.expand(Image.open(album.output / album.drawn["file"][0]), (6, 0), "white"))
    save(Image.fromarray(np.hstack(panels)), "geometries.png")


def plots_picture(result):
    figure, found = Figure((12, 8), layout="constrained"), find_errors(result)
    curves, classes, costs, confusion = figure.subplots(2, 2).flat
    plots.pr_by_class(result, ax=curves)
    plots.class_ap(intervals(result), ax=classes)
    plots.error_breakdown(found.breakdown, ax=costs)
    plots.confusion_matrix(found.confusion, ax=confusion)
    figure.savefig(PICTURES / "plots.png", dpi=90)


if __name__ == "__main__":
    example = deteval.evaluate(EXAMPLE / "truth.json", EXAMPLE / "predictions.json")
    with tempfile.TemporaryDirectory() as folder:
        report_picture(example, Path(folder))
        overlay_picture(example, Path(folder))
        geometries_picture(Path(folder))
    plots_picture(example)
