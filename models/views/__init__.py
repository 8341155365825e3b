"""View synthesis for SPECT."""
