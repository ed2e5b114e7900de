"""The dimension from ratios of neighbor distances: TwoNN and GRIDE."""
