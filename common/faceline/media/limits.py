"""Input limits, each set above the sizes found in real archives."""

MAX_FILE_BYTES = 3 * 2**30
"""Per image file. A 400-megapixel 48-bit scan is 2.4 GB. Archives have no limit."""
MAX_PIXELS = 500_000_000
"""Per page, as declared in the header."""
MAX_PAGES = 2_000
MAX_IFDS = 3 * MAX_PAGES
"""Per TIFF file: each page may have a thumbnail and a mask."""
MAX_ARCHIVE_DEPTH = 4
"""Nesting depth of archives. A compressed tar counts once."""
FREE_EXPANSION_BYTES = 256 * 2**20
MAX_EXPANSION_RATIO = 100
"""An archive may decompress to FREE_EXPANSION_BYTES plus this many times its own size."""
MAX_NAME_CHARACTERS = 200
MAX_TABLE_BYTES = 256 * 2**20
MAX_METADATA_BYTES = 32 * 2**20
"""Per sidecar file or embedded metadata block."""
MAX_DECODED_PIXELS = 100_000_000
"""A larger page is always decoded at a reduced scale, which bounds a worker's memory."""
MAX_PERSON_TAGS = 2_000
"""Per metadata block: regions and names without boxes."""
