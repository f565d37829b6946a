"""Draw the scenes of fixtures/example, and run a simple OpenCV detector on them.

The detector finds blobs by their colour saturation and names each by how much of its box it fills. Touching
shapes merge, pale ones fade, and the scribbles look like something, so its mistakes are honest ones. The same
objects and blobs are written twice: as boxes, and in masks/ as masks.
"""

import json
import sys
from pathlib import Path

import cv2
import numpy as np
from pycocotools import mask as coco_mask

FOLDER = Path(__file__).parents[1] / "fixtures" / "example"
WIDTH, HEIGHT, SCENES = 384, 288, 12
CLASS_IDS = {"disc": 1, "square": 2, "triangle": 3}
FILLED_SHARE = {"disc": np.pi / 4, "square": 1.0, "triangle": 0.5}


def colour(rng, saturation):
    pixel = np.uint8([[[rng.integers(180), saturation, rng.integers(150, 240)]]])
    return cv2.cvtColor(pixel, cv2.COLOR_HSV2BGR)[0, 0].tolist()


def shape_mask(name, x, y, side):
    mask = np.zeros((HEIGHT, WIDTH), np.uint8)
    if name == "disc":
        cv2.circle(mask, (x + side // 2, y + side // 2), side // 2, 1, cv2.FILLED)
    elif name == "square":
        cv2.rectangle(mask, (x, y), (x + side, y + side), 1, cv2.FILLED)
    else:
        cv2.fillPoly(mask, [np.array([(x, y + side), (x + side, y + side), (x + side // 2, y)])], 1)
    return mask


def backdrop(rng):
    image = np.empty((HEIGHT, WIDTH, 3), np.uint8)
    image[:] = np.linspace(rng.integers(170, 245), rng.integers(170, 245), HEIGHT)[:, None, None]
    for _ in range(rng.integers(1, 4)):
        scribble = rng.integers((WIDTH, HEIGHT)) + rng.integers(-22, 22, (5, 2))
        cv2.polylines(image, [scribble.astype(np.int32)], False, colour(rng, 170), 5)
    return image


def coded(mask):
    runs = coco_mask.encode(np.asfortranarray(mask, np.uint8))
    return {"segmentation": {"size": runs["size"], "counts": runs["counts"].decode()}}


def draw_scene(rng):
    """An image, and the name and fields of each shape in it."""
    image, objects = backdrop(rng), []
    for _ in range(rng.integers(3, 7)):
        name = str(rng.choice(list(CLASS_IDS)))
        side = int(np.exp(rng.uniform(np.log(14), np.log(135))))
        mask = shape_mask(name, int(rng.integers(WIDTH - side)), int(rng.integers(HEIGHT - side)), side)
        image[mask > 0] = colour(rng, rng.integers(50, 230))
        objects.append((name, {"bbox": list(cv2.boundingRect(mask)), "area": int(mask.sum()), **coded(mask)}))
    return cv2.GaussianBlur(image, (0, 0), 1.0), objects


def blobs_of(image):
    """The mask and the vividness of each blob, at two levels of saturation."""
    saturation = cv2.GaussianBlur(cv2.cvtColor(image, cv2.COLOR_BGR2HSV)[..., 1], (0, 0), 1.5)
    for level in 55, 125:
        count, blobs = cv2.connectedComponents((saturation > level).astype(np.uint8))
        for blob in range(1, count):
            yield (blobs == blob).astype(np.uint8), 0.6 + 0.4 * saturation[blobs == blob].mean() / 255


def detect(image):
    """The name and fields of each blob, after non-maximum suppression."""
    found = []
    for mask, vividness in blobs_of(image):
        x, y, width, height = cv2.boundingRect(mask)
        misfit = {name: abs(mask.sum() / (width * height) - share) for name, share in FILLED_SHARE.items()}
        name = min(misfit, key=misfit.get)
        score = np.exp(-5 * misfit[name] - 3 * abs(np.log(width / height))) * vividness
        found.append((name, {"bbox": [x, y, width, height], **coded(mask), "score": round(float(score), 5)}))
    boxes, scores = ([fields[key] for _, fields in found] for key in ("bbox", "score"))
    return [found[index] for index in cv2.dnn.NMSBoxes(boxes, scores, 0.01, 0.6)]


def write_json(path, document):
    """With a record on each line, so that a change is easy to read."""
    text = json.dumps(document).replace('[{"', '[\n{"').replace('}, {"', '},\n{"')
    path.parent.mkdir(exist_ok=True)
    path.write_text(text + "\n")


def make_records(folder, count, class_ids, draw, detect, seed):
    """Save `count` scenes under `folder`, and return the truth and the predictions."""
    rng = np.random.default_rng(seed)
    (folder / "images").mkdir(parents=True, exist_ok=True)
    images, annotations, predictions = [], [], []
    for image_id in range(1, count + 1):
        image, objects = draw(rng)
        path = folder / "images" / f"scene{image_id:02}.jpg"
        cv2.imwrite(str(path), image, [cv2.IMWRITE_JPEG_QUALITY, 85])
        images.append({"id": image_id, "file_name": path.name, "width": WIDTH, "height": HEIGHT})
        for name, fields in objects:
            place = {"image_id": image_id, "category_id": class_ids[name]}
            annotations.append({"id": len(annotations) + 1, **place, **fields, "iscrowd": 0})
        for name, fields in detect(cv2.imread(str(path))):
            predictions.append({"image_id": image_id, "category_id": class_ids[name], **fields})
    categories = [{"id": id_, "name": name} for name, id_ in class_ids.items()]
    info = {"description": f"Geometry drawn by scripts/{Path(sys.argv[0]).name}"}
    return {"info": info, "images": images, "annotations": annotations, "categories": categories}, predictions


def without(field, records):
    return [{key: value for key, value in record.items() if key != field} for record in records]


def main():
    truth, predictions = make_records(FOLDER, SCENES, CLASS_IDS, draw_scene, detect, seed=7)
    write_json(FOLDER / "truth.json", truth | {"annotations": without("segmentation", truth["annotations"])})
    write_json(FOLDER / "predictions.json", without("segmentation", predictions))
    write_json(FOLDER / "masks" / "truth.json", truth)
    write_json(FOLDER / "masks" / "predictions.json", without("bbox", predictions))


if __name__ == "__main__":
    main()
