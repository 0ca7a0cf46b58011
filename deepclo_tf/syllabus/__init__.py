"""Deep-CLO: order batches by a measure, and replace a measure that is unfit."""
