"""Runs: planning and writing one, its manifest and checkpoints, and applying its ensemble."""
