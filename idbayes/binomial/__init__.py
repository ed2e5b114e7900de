"""The dimension from counts in concentric balls: BIDE, ABIDE, ScaleCurve and adaptive LLE."""
