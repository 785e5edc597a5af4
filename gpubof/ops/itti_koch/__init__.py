"""The itti_koch operation."""
