"""Hand-off between ragged arrays and other libraries. It has no public names yet."""
