"""Annotations as other programs save them: a module for each format, and `finding` to find them all.

Only areas are read: a point, a line, an open contour or a COCO object with only a box is an error. An RTSTRUCT contour
inside another is a hole. A support takes void regions for background, and is refused if they cover over a quarter of a
mask.
"""
