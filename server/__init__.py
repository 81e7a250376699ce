"""Servers for people and other programs: the dashboard, metrics and gRPC. Each needs an extra."""
