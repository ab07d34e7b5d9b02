"""Selective inference: p-values that account for the network having chosen the region."""
