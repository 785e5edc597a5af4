"""The two_step_pca operation."""
