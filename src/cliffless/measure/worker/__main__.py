"""Starts a worker. Run as a script, it loads its package under another name, so that `cliffless` stays free."""

import importlib.util
import os
import sys

if __name__ == "__main__":
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(folder)]
    spec = importlib.util.spec_from_file_location("cliffless_worker", os.path.join(folder, "__init__.py"))
    assert spec and spec.loader
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
    importlib.import_module("cliffless_worker.serve").serve(sys.argv[1])
