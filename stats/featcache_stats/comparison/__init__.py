"""compare-clinical: `analysis` turns scores and a clinical table into data, and `report` draws and writes it."""
