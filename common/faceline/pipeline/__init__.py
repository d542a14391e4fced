"""The four stages as functions on a batch of pages, with no I/O."""
