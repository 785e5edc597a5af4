"""The surf operation."""
