"""What the user asked for."""

from typing import NamedTuple


class Request(NamedTuple):
    """The options of `zentf-run`. None leaves the choice to a variable, a table or a rule."""

    backend: str | None = None
    precision: str | None = None
    force_amp: bool = False
    algo: str | None = None
    threads: int | None = None
    inter_op: int | None = None
    smt: bool | None = None
    cpus: tuple[int, ...] | None = None
    nodes: tuple[int, ...] | None = None
    allocator: str | None = None
    omp_runtime: str | None = None
    frozen_weights: bool = False
    jit: str | None = None
    kernels: str | None = None
    matmul: str | None = None
    instances: int | None = None
    mode: str | None = None
    log_dir: str | None = None
    grace: int = 10
    cluster: bool = False
    hosts: str | None = None
    host_index: int | None = None
    port: int | None = None
    table: str | None = None
    no_table: bool = False
    vendor_settings: bool = False
    override_env: bool = False
    python: str | None = None
    language: str = "python"
    sysroot: str | None = None
    quiet: int = 0
    verbose: int = 0
    engine: str | None = None
    trace_models: str | None = None
    report: str | None = None
    workers: int | None = None
    cache: str | None = None
    int8_tolerance: float | None = None
    audit: str | None = None
    repeatable: bool = False
    exclude: tuple[str, ...] = ()
    events: str | None = None
    off: bool = False
