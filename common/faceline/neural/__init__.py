"""The networks of the neural recipe: weights, graphs, inference sessions, detection and alignment."""

from pathlib import Path

STATISTICS_PATH = Path(__file__).with_name("statistics.npz")
"""Activation ranges for int8 and the embedder's reference output, from `training.neural_statistics`."""
BACKGROUND_PATH = Path(__file__).with_name("background.npz")
"""SFace's impostor statistics, from `faceline model fit-background`."""
