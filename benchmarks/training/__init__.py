"""How fast hpo.training is, beside the loops that it replaces."""
