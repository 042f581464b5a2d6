"""The paper's experiments around a run, and the means to test a judge."""
