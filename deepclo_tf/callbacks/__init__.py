"""Keras callbacks that watch a curriculum."""
