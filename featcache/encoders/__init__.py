"""Patch encoders: the registry, loading and the fast forward pass."""
