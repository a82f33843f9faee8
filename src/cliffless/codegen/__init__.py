"""A small typed vector and loop language over LLVM, with targets as data. Internal."""
