"""Every effect of a run: models, sandboxes, judges and the loop that drives them."""
