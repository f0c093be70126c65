"""Reading pictures and volumes: a module for each format, and `reading` for any image."""
