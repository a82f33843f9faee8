"""Max and average pooling, with vectors along the channels or along the lines of each plane."""
