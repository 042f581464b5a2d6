"""The viewer's pages. Each takes a `Visit` and gives a `Response`."""
