"""Read whole-slide images once, then answer every question from the cache."""
