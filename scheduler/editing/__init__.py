"""Applying an entry's own effect to a draft, before the cycle decides anything."""
