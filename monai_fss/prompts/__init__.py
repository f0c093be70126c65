"""Correcting a mask by clicks and a box, with SAM 2.1."""
