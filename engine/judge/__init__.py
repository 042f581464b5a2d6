"""Scoring a finished rollout from its snapshot: now, later, or as a derived rollout, by one path."""
