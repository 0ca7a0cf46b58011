"""Functions from pixels of 0–255 to a feature map."""
