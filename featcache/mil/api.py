"""Moved."""

from featcache.commands.fit_mil import FitOptions, fit_mil
from featcache.commands.heatmap import heatmap
from featcache.commands.predict import PredictOptions, predict

__all__ = ["FitOptions", "PredictOptions", "fit_mil", "heatmap", "predict"]
