"""What a model makes of each patch: heatmaps as data, as figures and as GeoJSON."""
