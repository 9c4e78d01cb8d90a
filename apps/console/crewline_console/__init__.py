"""The web console: a gRPC client that renders pages, and keeps nothing."""
