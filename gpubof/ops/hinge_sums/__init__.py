"""The hinge_sums operation."""
