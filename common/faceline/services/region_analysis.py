"""Analyzing only the surroundings of a labeled box: for a drawn face, or one from an earlier recipe."""

import io
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from PIL import Image

from faceline.catalog.files import CatalogFile
from faceline.catalog.labels import LabeledFace, compute_overlap, get_region
from faceline.catalog.originals import OriginalReader
from faceline.errors import InvalidInputError, NotFoundError
from faceline.media.decoding import open_pages
from faceline.pipeline.page_results import StoredFace, collect_faces
from faceline.pipeline.stages import extract_file
from faceline.recipes.base import Recipe

MARGINS = (1.0, 0.35)
"""In box sizes. The second excludes neighbors, since detection stops at the first attempt with a face."""
BOX_PIXELS = 200
MAX_UPSCALE = 2
"""More would make a face that is too small to identify pass the quality check."""


@dataclass
class RegionAnalyzer:
    _originals: OriginalReader

    def find_face(self, recipe: Recipe, file: CatalogFile, labeled: LabeledFace) -> StoredFace | None:
        """Return the identifiable face in the box of `labeled`, in page coordinates, with crop and features.

        Return None if `recipe` finds none, or the original is not readable.
        """
        page, (x, y, width, height) = labeled.page, labeled.face.box
        scale, region = min(BOX_PIXELS / max(width, height), MAX_UPSCALE), get_region(page, labeled.face.box)
        with suppress(NotFoundError, InvalidInputError):
            decoded = open_pages(self._originals.read_original(file.photo_id), page.source)
            image = Image.fromarray(decoded[page.page_number - 1].read_rgb(min(scale, 1)))
            page_size = np.array(page.size)
            for margin in np.multiply(MARGINS, max(width, height)):
                start = np.maximum((x - margin, y - margin), 0)
                end = np.minimum((x + width + margin, y + height + margin), page_size)
                size = np.ceil((end - start) * scale).astype(int)
                bounds = (np.array([start, end]) / page_size * image.size).ravel().tolist()
                output = io.BytesIO()
                image.resize(size.tolist(), box=bounds).save(output, "BMP")
                factor = (end - start) / size
                for face in collect_faces(extract_file(recipe, output.getvalue(), "region.bmp")):
                    box = np.reshape(face.box, (2, 2)) * factor + (start, (0, 0))
                    face.box = tuple(box.ravel().round(2).tolist())
                    left, right, mouth = map(tuple, (face.landmarks * factor + start).round(2).tolist())
                    face.landmarks = left, right, mouth
                    if face.is_identifiable and compute_overlap(region, get_region(page, face.box)):
                        return face
        return None
