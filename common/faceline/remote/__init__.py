"""The HTTP transport of `Client`, which FACELINE_URL selects."""
