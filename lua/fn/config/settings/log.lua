-- Internal. The server's log.

---@type fn.Setting[]
return {
  {
    key = "log.level",
    type = "string",
    default = "info",
    env = "FN_LOG_LEVEL",
    env_file = true,
    flag = "--log-level",
    reload = true,
    doc = "`debug`, `info`, `warn` or `error`.",
  },
  {
    key = "log.format",
    type = "string",
    default = "text",
    env = "FN_LOG_FORMAT",
    env_file = true,
    reload = true,
    doc = "`text` or `json`.",
  },
  {
    key = "log.destination",
    type = "string",
    default = "stderr",
    env = "FN_LOG_DEST",
    env_file = true,
    doc = "`stderr`, `file:///path`, or syslog at `udp://host:port` or `tcp://host:port`.",
  },
  {
    key = "log.prefix",
    type = "string",
    env = "FN_LOG_PREFIX",
    env_file = true,
    doc = "The syslog tag.",
  },
}
