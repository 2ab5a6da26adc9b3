-- Internal. The parts of each type of node, in the order in which they start.

---@type table<string, string[]>
return {
  full = { "http", "store", "scripts", "agent", "warm", "calls", "invoke", "records", "ui", "telemetry" },
  api = { "http", "store", "scripts", "records", "ui", "telemetry" },
  lb = { "http", "catalog", "scripts", "balancer", "calls", "invoke", "records", "ui", "telemetry" },
  ["pure-runner"] = { "http", "scripts", "agent", "calls", "runner", "records", "ui", "telemetry" },
}
