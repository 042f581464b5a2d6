"""What can happen in a run, and the log that keeps it. `catalog` lists every event."""
