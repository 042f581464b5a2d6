"""Batch in, adapter out."""
