"""The constants of local colour statistics, which both kernels share."""

WIDTH = 96  # 4 × 4 cells of three means and three deviations
MAX_CELL = 128  # so that a cell's sum of squares fits int32
# Twice a deviation σ, rounded, is (⌊√v⌋ + 1) // 2 for the whole number v = ⌊16·σ²⌋. The root is
# taken of v + ½, which keeps it further from every whole number than float32 can err.
VARIANCE_STEPS = 16
