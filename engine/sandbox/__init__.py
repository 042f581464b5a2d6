"""Where commands run: Linux namespaces or Docker, with the same guest inside."""
