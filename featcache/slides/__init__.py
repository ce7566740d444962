"""Opening a slide: its physical scale and block reads, with one module a reader."""
