"""The cache: recipes, the zarr store, import and export."""
