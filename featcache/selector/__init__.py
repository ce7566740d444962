"""The patch pre-selector, which learns from marked regions which patches are worth keeping."""
