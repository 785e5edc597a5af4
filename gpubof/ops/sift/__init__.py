"""The sift operation."""
