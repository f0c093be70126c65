"""Supports: one of them, a folder of them, the set that becomes a prototype, its stored forms, and fine-tuning."""
