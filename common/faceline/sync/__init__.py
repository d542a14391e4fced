"""Comparing a directory or a bucket prefix with the catalog, and sending the differences."""
