"""Completing a volume from a few slices that were drawn on it."""
