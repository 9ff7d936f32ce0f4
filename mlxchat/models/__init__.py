"""Model selection for a machine, memory estimates, and downloads."""
