"""Reading masks, laying them on their images, and writing them."""
