"""The routes. Each `name` is a public operation id, and each docstring a description in /openapi.json."""
