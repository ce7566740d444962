"""From a slide to patches: the tissue mask, the grid and quality measures."""
