"""Offline fitting of the shipped parameters. No runtime module imports it."""
