// The parts of the API's answers that the dashboard reads. `/v1/openapi.json` has the whole.

export interface Me {
  user: string;
  role: "viewer" | "user" | "operator" | "admin";
}

export interface Status {
  leader: string;
  term: number;
  version: string;
  time: string;
  replicas: { name: string; role: string; reachable: boolean; lag: number; api: string }[];
  nodes: number;
  nodes_ready: number;
  gpus: number;
  gpus_held: number;
  gpus_simulated: number;
  gpus_quarantined: number;
  jobs_pending: number;
  jobs_running: number;
}

export interface Job {
  id: number;
  name: string;
  state: string;
  reason: string | null;
  exit_code: number | null;
  user: string;
  budget: string | null;
  held_by: string | null;
  command: string[];
  folder: string;
  nodes: number;
  gpus: number;
  priority: number;
  time_limit: string;
  protection: string;
  resumable: boolean;
  waiting: { expected_start: string | null } | null;
  estimate: { p50: string; p90: string } | null;
  gpu_utilization_percent: number | null;
  idle_for: string | null;
  submitted_at: string;
  ended_at: string | null;
  attempts: Attempt[];
}

export interface Attempt {
  number: number;
  started_at: string;
  ended_at: string | null;
  exit_code: number | null;
  reason: string | null;
  ranks: { node: string; gpus: number[] }[];
}

export interface Timeline {
  now: string;
  cluster: string | null;
  clusters: string[];
  nodes: { name: string; gpus: number }[];
  nodes_left_out: number;
  bars: Bar[];
  bars_left_out: number;
}

export interface Bar {
  job: number;
  name: string;
  user: string;
  budget: string | null;
  service: string | null;
  phase: "ran" | "running" | "reserved" | "planned";
  node: string;
  first_gpu: number;
  gpus: number;
  start: string;
  protected_until: string;
  end: string;
}

export interface Service {
  name: string;
  cluster: string;
  gpus_per_replica: number;
  min_replicas: number;
  max_replicas: number;
  replicas: number;
  ready: number;
  demand_gpus: number | null;
  forecast_peak_gpus: number | null;
  error: string | null;
}

export interface Band {
  time: string;
  p50: number;
  p95: number;
}

export interface Forecast {
  now: string;
  actual: { time: string; gpus: number }[];
  past: Band[];
  ahead: Band[];
}

export interface Budget {
  name: string;
  cluster: string | null;
  lookback: string;
  fraction: number;
  owed_gpu_hours: number;
  delivered_gpu_hours: number;
  held_gpus: number;
  standing: number;
}

export interface Usage {
  from: string;
  to: string;
  rows: { period: string; cluster: string; budget: string | null; gpu_hours: number; free_gpu_hours: number }[];
  clusters: { period: string; cluster: string; installed_gpu_hours: number; availability: number }[];
}

export interface ClusterNode {
  name: string;
  state: string;
  cluster: string;
  gpu_type: string | null;
  simulated: boolean;
  gpus: number;
  gpus_free: number;
  devices: { index: number; health: string; reason: string | null; utilization_percent: number | null }[];
  jobs: number[];
  drain: { reason: string; by: string } | null;
  not_enforced: string[];
}

export interface ClusterEvent {
  at: string;
  job: number | null;
  text: string;
}

/** What a page is made from, and what it gives back: its fixed parts, and a way to bring the rest up to date. */
export type Page = (me: Me, argument: string) => { parts: Node[]; update: () => Promise<void> };
