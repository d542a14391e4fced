"""Input files: directories, archives, gallery layouts and name tables."""
