"""The errors that a user can act on."""


class InputError(ValueError):
    """Input that Photopeak will not process.

    The message names the cause and the remedy. It goes into logs, so it never quotes a patient's identity.
    """


class NotApplicable(InputError):
    """Sound input that an engine has nothing to do for, such as a PET series that is already corrected."""
