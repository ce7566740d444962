"""compare-clinical: from scores and a clinical table to tables, figures and a report."""
