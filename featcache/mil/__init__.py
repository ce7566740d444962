"""Multiple-instance learning from the cache: bags, heads, training, prediction and heatmaps."""
