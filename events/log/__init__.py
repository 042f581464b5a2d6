"""Where events are kept: a hash-chained DuckDB table with one writer, and blobs beside it."""
