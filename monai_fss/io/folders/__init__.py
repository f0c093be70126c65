"""Finding the images and masks in a folder, and which belong together."""
