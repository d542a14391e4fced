"""Type aliases for the NumPy arrays that cross module boundaries."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Pixels = NDArray[np.uint8]
Floats = NDArray[np.float32]
Ids = NDArray[np.int64]
Arrays = dict[str, Array]
"""Numeric arrays by name: the serialized form of stage payloads and model artifacts."""
