"""The screen: what kind of PET image this is, judged before it is corrected and whatever its header says."""
