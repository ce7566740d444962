"""Rewrites that make a network faster and leave its features as they are: one module a technique."""
