"""The iterative_selection operation."""
