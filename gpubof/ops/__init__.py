"""The three hot operations, for a user's own tensors on whichever device they are."""

from gpubof.ops.public import dense_sift, iks, nearest_word, nearest_words

__all__ = ["dense_sift", "iks", "nearest_word", "nearest_words"]
