"""Files, PIL images and arrays, as 8-bit pixels."""
