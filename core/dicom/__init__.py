"""Datasets in, typed values out, and back."""
