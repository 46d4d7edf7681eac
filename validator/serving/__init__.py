"""TF Serving itself: flags, releases, readiness, REST, gRPC and metrics."""
