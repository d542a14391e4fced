"""The catalog: a SQL and vector index of a collection, derived from the object store."""
