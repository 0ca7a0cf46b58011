"""All that leans on Keras 2, or on undocumented behaviour. tests/compat pins each fact."""
