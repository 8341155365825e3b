"""PET physics: the scanner model, attenuation correction and SUV."""
