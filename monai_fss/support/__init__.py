"""Supports: one of them, a folder of them, the set that becomes a prototype, and its stored forms."""
