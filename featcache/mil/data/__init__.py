"""From a cache to bags: cohorts, the selection of patches, and batches."""
