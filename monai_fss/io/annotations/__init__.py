"""Annotations as other programs save them: a module for each format, and `finding` to find them all."""
