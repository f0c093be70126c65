"""The decoder of releases 0.1 to 0.3, which stored checkpoints and fine-tuned prototypes still hold."""
