"""Clinical tables: their cells, their columns and their patients."""
