"""Fitting the shape of the supports' objects to a volume."""

SHAPE_GRID = 32
