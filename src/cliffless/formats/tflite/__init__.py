"""Reads TFLite files, with neither TensorFlow nor LiteRT."""

from cliffless.formats.tflite.reader import read

__all__ = ["read"]
