"""Bare repositories on this service's disk. Nothing here knows the database or gRPC."""
