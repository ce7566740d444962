"""The names of the files in a run's folder, which fit-mil writes and compare-clinical reads."""

SETTINGS = "settings.json"  # written first
METRICS = "metrics.json"  # written last
PREDICTIONS = "predictions.csv"
OUTCOMES = "outcomes.csv"
SPLITS = "splits.csv"
SLIDES = "slides.csv"
CURVES = "curves.csv"
MODELS = "models"
