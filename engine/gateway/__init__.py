"""A sandbox's only way out: routes to the configured models, and a proxy to public addresses."""
