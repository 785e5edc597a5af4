"""The pooling operation."""
