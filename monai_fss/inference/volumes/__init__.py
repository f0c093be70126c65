"""Segmenting a volume by supports from other scans."""
