"""What Faceline keeps in the object store and in Redis."""
