"""The word_search operation."""
