"""The bodies of the HTTP API. generate_types.py writes this file."""

from typing import Any, Literal, TypedDict


class Script(TypedDict):
    name: str
    text: str


class WorkForm(TypedDict, total=False):
    active_params_b: float | None
    adapter: str | None
    batch_size: str | float | None
    calibration_samples: str | float | None
    checkpoints: str | float | None
    epochs: float | None
    eval_tokens: str | float | None
    kind: str | None
    method: str | None
    model: str | None
    params_b: float | None
    precision: str | None
    requests: str | float | None
    seq_len: str | float | None
    stack: str | None
    tokens: str | float | None
    tokens_in: str | float | None
    tokens_out: str | float | None


class JobOptions(TypedDict, total=False):
    after: list[str]
    array: str | None
    budget: str | float | None
    clusters: list[str | float]
    continuations: int
    cpus: str | float | None
    env: dict[str, str]
    error: str | None
    exclude_nodes: str | None
    features: list[str]
    folder: str | None
    gpu_types: list[str | float]
    gpus: int | None
    grace: str | float | None
    held: bool
    image: str | None
    labels: list[str]
    max_nodes: int | None
    memory: str | float | None
    min_runtime: str | float | None
    mounts: list[str]
    name: str | None
    nodes: int | None
    notify: list[Literal["start", "end", "failure", "preemption", "idle"]]
    notify_to: list[str]
    on_nodes: str | None
    output: str | None
    overwrite: bool
    predict: bool
    priority: int | None
    profiles: list[str | float]
    progress_timeout: str | float | None
    pty: bool
    resumable: bool
    retries: int
    runs: Literal["on-every-node", "on-first-node", "at-submitter"] | None
    script: Script | None
    signal: str | None
    singleton: bool
    split_stderr: bool
    start_time: str | None
    takes_input: bool
    time_limit: str | float | None
    whole_nodes: bool
    work: WorkForm


class Changes(TypedDict, total=False):
    array_cap: int | None
    budget: str | float | None
    continuations: int | None
    cpus: str | float | None
    gpu_types: list[str | float] | None
    gpus: int | None
    grace: str | float | None
    max_nodes: int | None
    memory: str | float | None
    min_runtime: str | float | None
    name: str | None
    nodes: int | None
    priority: int | None
    resumable: bool | None
    retries: int | None
    time_limit: str | float | None


class Rank(TypedDict):
    cpus: str | None
    ended_at: str | None
    exit_code: int | None
    gpus: list[int]
    memory: str | None
    node: str


class Attempt(TypedDict):
    cause: Literal["cancelled", "requeued", "preempted", "time-limit", "command-failed", "out-of-memory", "hung", "node-failed", "other"] | None
    cluster: str
    ended_at: str | None
    exit_code: int | None
    number: int
    port: int
    protected_until: str
    ranks: list[Rank]
    reason: str | None
    saved_at: str | None
    started_at: str


class Estimate(TypedDict):
    basis: str
    p50: str
    p90: str


class Used(TypedDict):
    cpu_seconds: float
    gpu_hours: float
    gpu_utilization_percent: float | None
    peak_gpu_memory_mib: int | None
    peak_memory_mib: int | None


class Job(TypedDict):
    after: list[str]
    array: int | None
    attempt: int
    attempts: list[Attempt]
    budget: str | None
    cancelled_by: str | None
    clusters: list[str]
    command: list[str]
    continuations: int
    cpus: str | None
    ended_at: str | None
    error: str | None
    estimate: Estimate | None
    exclude_nodes: str | None
    exit_code: int | None
    features: list[str]
    folder: str
    gpu_types: list[str]
    gpu_utilization_percent: float | None
    gpus: int
    grace: str
    held_by: str | None
    id: int
    idle_for: str | None
    image: str | None
    index: int | None
    labels: dict[str, str]
    max_nodes: int | None
    memory: str | None
    min_nodes: int | None
    min_runtime: str | None
    mounts: list[str]
    name: str
    nodes: int
    notify: list[Literal["start", "end", "failure", "preemption", "idle"]]
    on_nodes: str | None
    output: str | None
    priority: int
    progress_timeout: str | None
    protection: str
    pty: bool
    reason: str | None
    resumable: bool
    retries: int
    runs: Literal["on-every-node", "on-first-node", "at-submitter"]
    script: str | None
    service: str | None
    signal: str | None
    singleton: bool
    split_stderr: bool
    start_time: str | None
    state: Literal["pending", "running", "succeeded", "failed", "cancelled", "preempted", "timed-out"]
    submitted_at: str
    time_limit: str
    trace_id: str
    used: Used
    user: str
    waiting: Any
    whole_nodes: bool


class Event(TypedDict):
    at: str
    job: int | None
    kind: str
    node: str | None
    number: int
    text: str
