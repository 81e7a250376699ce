"""The base class of the errors that peerfold raises on purpose. Any other exception is a bug."""


class Error(Exception):
    """Something was wrong with what peerfold was given, or with its log. The message says what, in full."""
