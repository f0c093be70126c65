"""What the browser page needs of the server beyond MONAI Label's API."""
