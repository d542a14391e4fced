"""Accuracy metrics on labeled photos, and plots of evaluations and explanations. Needs no server."""
