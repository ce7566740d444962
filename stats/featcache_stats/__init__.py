"""Clinical tables, outcomes, models and reports. Imports neither torch, zarr nor featcache."""

__version__ = "0.2.0.dev0"
