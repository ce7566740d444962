"""Building a backbone from its weights: one module a library, and one row for each in `registry`."""
