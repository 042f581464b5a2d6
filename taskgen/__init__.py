"""Papers in, task folders out."""
