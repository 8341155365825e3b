"""SPECT physics: the projector, attenuation, scatter and reconstruction."""
