"""People, gallery photos and model versions in the object store."""
