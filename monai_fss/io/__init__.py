"""Reading and writing files. The public names are in `monai_fss.data`."""
