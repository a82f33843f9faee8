"""Values, a few primitives, symbolic sizes, and a builder that folds as it builds. Internal."""
