"""Looking at slides and cohorts in a browser."""
