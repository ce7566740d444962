"""The pipeline from slides to the cache."""
