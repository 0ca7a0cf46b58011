"""Image files: finding them, telling their splits and classes, and decoding them."""
