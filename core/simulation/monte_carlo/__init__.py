"""A gamma camera simulated photon by photon. It shares no projector with the reconstruction."""
