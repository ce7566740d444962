"""The heads, which turn a bag of patch features into a patient's outputs."""
