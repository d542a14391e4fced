"""State that processes share in Redis. All of it can be rebuilt from the object store."""
