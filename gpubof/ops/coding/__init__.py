"""The coding operation."""
