"""The local sandbox's fork server, which runs apart from the engine on the standard library alone."""
