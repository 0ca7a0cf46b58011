"""The user's examples and model, which the engine reads and asks by id."""
