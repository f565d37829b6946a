"""The kinds of shape that can be scored. `base.Geometry` is the interface, and each geometry is one module."""

from deteval.geometry.base import GEOMETRIES, Geometry, geometry_named
from deteval.geometry.keypoints import Keypoints
from deteval.geometry.masks import Masks
from deteval.geometry.rotated import RotatedBoxes
from deteval.geometry.upright import UprightBoxes

GEOMETRIES.update({geometry.name: geometry for geometry in (UprightBoxes, RotatedBoxes, Masks, Keypoints)})

__all__ = ["GEOMETRIES", "Geometry", "Keypoints", "Masks", "RotatedBoxes", "UprightBoxes", "geometry_named"]
