"""The root of the errors that are no bug."""


class Error(Exception):
    """Something was wrong with what peerfold was given, or with its log. The message says what, in full."""
