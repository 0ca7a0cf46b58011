"""Examples, the `Curriculum` protocol, and the `Course` that plans, loads and observes."""
