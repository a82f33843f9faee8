"""Products and gathers that read weights at the width that the model stores them in."""
