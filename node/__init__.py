"""Carrying out a node's effects for real: its loop, its warden and its workers. Needs Linux.

Workers and the warden import from here, so this file imports nothing.
"""
