"""Regression models of an outcome on clinical variables and a score, their bootstrap, and the test of added value."""
