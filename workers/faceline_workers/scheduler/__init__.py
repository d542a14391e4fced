"""Dispatches batches, and redelivers those that are lost."""
