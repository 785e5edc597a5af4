"""The keypoint_sift operation."""
