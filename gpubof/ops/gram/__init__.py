"""The gram operation."""
