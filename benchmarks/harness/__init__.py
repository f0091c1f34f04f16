"""What the benchmark programs share: servers, a deployment, its processes, traffic and figures."""
