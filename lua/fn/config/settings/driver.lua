-- Internal. The container engine, and what containers may use.

---@type fn.Setting[]
return {
  {
    key = "docker.host",
    type = "string",
    default = "unix:///var/run/docker.sock",
    env = "DOCKER_HOST",
    doc = "The engine: `unix://PATH` or `tcp://HOST:PORT`.",
  },
  {
    key = "containers.label",
    type = "string",
    env = "FN_CONTAINER_LABEL_TAG",
    shown_default = "made from the host name, the addresses and the port",
    doc = "Marks this server's containers and socket folders, so that a restart can remove what a crash "
      .. "left. Servers that share an engine need different labels.",
  },
}
