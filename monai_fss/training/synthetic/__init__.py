"""Generated images with exact masks, which the decoder learns from in place of annotation."""
