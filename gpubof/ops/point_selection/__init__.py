"""The point_selection operation."""
