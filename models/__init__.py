"""The networks, with their training and their shipped weights."""

from photopeak.models.density.inference import correct_attenuation
from photopeak.models.views.inference import synthesize_views

__all__ = ["correct_attenuation", "synthesize_views"]
