"""Jobs, their batches and their results in the object store."""
