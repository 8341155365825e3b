"""Measurements of speed, memory, accuracy and robustness. Run each as `python -m benchmarks.NAME`."""
