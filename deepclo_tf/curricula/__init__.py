"""What to train on, and in what order."""
