"""Parsers for the names, face regions and capture dates in EXIF, XMP, Picasa and Takeout metadata."""
