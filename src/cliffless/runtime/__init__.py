"""Runs compiled programs. It imports neither the compiler nor LLVM. Internal."""
