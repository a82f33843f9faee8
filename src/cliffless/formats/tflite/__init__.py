"""Reads TFLite files, and the Circle files and packages of Samsung's ONE, with none of their runtimes."""

from cliffless.formats.tflite.reader import read

__all__ = ["read"]
