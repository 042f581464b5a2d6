"""What follows from the log: pure functions of events."""
