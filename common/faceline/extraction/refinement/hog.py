"""Histograms of oriented gradients (HOG), sampled in the face frame of each candidate."""

import numpy as np
from numba import njit

from faceline.arrays import Floats
from faceline.extraction.pyramid import Pyramid, sample_patches

CELL_SIZE = 4
ORIENTATION_COUNT = 8
ENERGY_FLOOR_FRACTION = 0.3
"""Fraction of the patch's mean gradient energy added to each normalizer, so noise is not amplified."""


def compute_hog_descriptors(pyramid: Pyramid, landmarks: Floats, cell_count: int, span: float) -> Floats:
    """Return (n, cell_count² * 8) descriptors of square patches that are `span` eye distances wide."""
    side = cell_count * CELL_SIZE
    return pool_orientation_histograms(
        sample_patches(*pyramid, landmarks, side + 2, span * (side + 2) / side)
    )


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def pool_orientation_histograms(patches: Floats) -> Floats:
    """Bin each gradient into its two nearest orientations and its four nearest cells.

    `patches` has shape (n, side + 2, side + 2), with a border of one pixel. Each histogram is normalized
    by the mean energy of its 3 x 3 block of cells, for illumination invariance, and then square-rooted.
    """
    side = patches.shape[1] - 2
    cell_count = side // CELL_SIZE
    descriptors = np.empty((len(patches), cell_count * cell_count * ORIENTATION_COUNT), np.float32)
    zero, sqrt2 = np.float32(0), np.float32(np.sqrt(2))
    # Both buffers are padded by one cell, which absorbs the votes outside the grid.
    row_sums = np.empty((cell_count + 2, ORIENTATION_COUNT * side), np.float32)
    histograms = np.empty((cell_count, cell_count + 2, ORIENTATION_COUNT), np.float32)
    votes = np.empty(ORIENTATION_COUNT * side, np.float32)
    energy = np.empty((cell_count, cell_count), np.float32)
    for n in range(len(patches)):
        row_sums[:] = 0
        histograms[:] = 0
        for y in range(side):
            above, current, below = patches[n, y], patches[n, y + 1], patches[n, y + 2]
            for x in range(side):
                gx, gy = current[x + 2] - current[x], below[x + 1] - above[x + 1]
                offset = x * ORIENTATION_COUNT
                votes[offset] = max(zero, gx - abs(gy))
                votes[offset + 1] = max(zero, min(gx, gy)) * sqrt2
                votes[offset + 2] = max(zero, gy - abs(gx))
                votes[offset + 3] = max(zero, min(-gx, gy)) * sqrt2
                votes[offset + 4] = max(zero, -gx - abs(gy))
                votes[offset + 5] = max(zero, min(-gx, -gy)) * sqrt2
                votes[offset + 6] = max(zero, -gy - abs(gx))
                votes[offset + 7] = max(zero, min(gx, -gy)) * sqrt2
            cell, weight = _get_interpolation_cell(y)
            upper, lower = row_sums[cell], row_sums[cell + 1]
            for i in range(len(votes)):
                upper[i] += votes[i] * (np.float32(1) - weight)
                lower[i] += votes[i] * weight
        for row in range(cell_count):
            row_sum, sums = row_sums[row + 1], histograms[row]
            for x in range(side):
                cell, weight = _get_interpolation_cell(x)
                for k in range(ORIENTATION_COUNT):
                    value = row_sum[np.uint64(x * ORIENTATION_COUNT + k)]
                    sums[cell, k] += value * (np.float32(1) - weight)
                    sums[cell + np.uint64(1), k] += value * weight
        total = zero
        for row in range(cell_count):
            for column in range(cell_count):
                cell_sum = zero
                for k in range(ORIENTATION_COUNT):
                    cell_sum += histograms[row, column + 1, k]
                energy[row, column] = cell_sum
                total += cell_sum
        energy_floor = np.float32(ENERGY_FLOOR_FRACTION * total / cell_count**2 + CELL_SIZE**2)
        for row in range(cell_count):
            for column in range(cell_count):
                block_energy = zero
                for i in range(row - 1, row + 2):
                    for j in range(column - 1, column + 2):
                        block_energy += energy[min(max(i, 0), cell_count - 1), min(max(j, 0), cell_count - 1)]
                gain = np.float32(1) / (block_energy / np.float32(9) + energy_floor)
                for k in range(ORIENTATION_COUNT):
                    offset = (row * cell_count + column) * ORIENTATION_COUNT + k
                    descriptors[n, np.uint64(offset)] = np.sqrt(histograms[row, column + 1, k] * gain)
    return descriptors


@njit(cache=True, nogil=True)
def _get_interpolation_cell(pixel: int) -> tuple[np.uint64, np.float32]:
    """Return the padded index of the first of the two cells of `pixel`, and the weight of the second."""
    shifted = pixel + CELL_SIZE // 2
    return np.uint64(shifted // CELL_SIZE), np.float32((shifted % CELL_SIZE + 0.5) / CELL_SIZE)
