"""Phantoms, and simulators that scan them."""
