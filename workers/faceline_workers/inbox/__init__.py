"""Ingestion of the objects that producers put under `inbox/`."""
