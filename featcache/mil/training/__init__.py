"""Training heads: the configuration, presets, objectives, the loop and cross-validation."""
