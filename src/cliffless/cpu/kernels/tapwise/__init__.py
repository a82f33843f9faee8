"""Convolution one tap at a time, which multiplies no padding and whose tiles span images."""
