"""Training the encoder on cached pixels, inside each split."""
