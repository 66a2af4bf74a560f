"""The HTTP port: plain JSON and KServe's v2 protocol, in a process of its own that calls Triton over gRPC."""
