"""The processes that decode slides, and the line to them."""
