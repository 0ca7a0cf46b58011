"""What curricula and callbacks need of a Keras model while it trains."""
