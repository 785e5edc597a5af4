"""Work that fits share, kept on disk under digests of all that decides it."""
