"""Runs a program on an NVIDIA GPU. It needs only the driver, and a session on the CPU never imports it."""
