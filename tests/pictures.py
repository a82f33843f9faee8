"""Inputs for trained models."""

import numpy as np
from PIL import Image


def several_pictures(shared, height, width):
    """Four that a classifier tells apart, as bytes of (4, height, width, 3)."""
    cat, page = (Image.open(shared / "models" / f"{name}.png").convert("RGB") for name in ("chelsea", "page"))
    pictures = cat, page, cat.rotate(90), cat.crop((100, 50, 300, 250))
    return np.stack([picture.resize((width, height)) for picture in pictures])
