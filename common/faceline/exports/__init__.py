"""Output files: JSON Lines, CSV, XMP and contact sheets."""
