"""The one web server, and the viewer, which only reads."""
