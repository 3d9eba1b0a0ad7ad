"""The workloads of `zentf-bench` and the process that times them."""
