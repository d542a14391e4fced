"""The Celery tasks, and the worker process that runs them."""
