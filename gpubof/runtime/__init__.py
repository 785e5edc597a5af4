"""Devices, threads, ranks, timing and atomic files."""
