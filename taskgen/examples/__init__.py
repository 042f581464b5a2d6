"""The quick start's two papers. `python -m taskgen.examples DIR` makes their tasks."""
