"""One file for each method, written against the public `Curriculum` protocol alone."""
