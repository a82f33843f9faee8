"""Tells the formats of files apart, without importing their readers."""

import os

TFLITE, CIRCLE = b"TFL3", b"CIR0"
MANIFEST = "metadata/MANIFEST"  # of a package of Samsung's ONE


def is_flatbuffer(data: bytes) -> bool:
    return data[4:8] in (TFLITE, CIRCLE)


def is_ort_format(data: bytes) -> bool:
    return data[4:8] == b"ORTM"


def is_zipped_package(data: bytes) -> bool:
    spellings = MANIFEST.encode(), MANIFEST.replace("/", "\\").encode()
    return data.startswith(b"PK\x03\x04") and any(spelling in data for spelling in spellings)


def is_for_tflite_reader(data: bytes) -> bool:
    return is_flatbuffer(data) or is_zipped_package(data)


def is_package_folder(path: str | os.PathLike[str]) -> bool:
    return os.path.isfile(os.path.join(path, MANIFEST))
