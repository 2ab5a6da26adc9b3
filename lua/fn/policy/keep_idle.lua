-- The default `keep_idle` policy: the fn's `idle_timeout`, except for what `fnserver/min_warm` asks to keep.

---@param container fn.ContainerInfo
---@return number ms of idleness before it is removed
return function(container)
  local pool = container.pool
  return pool.containers <= pool.min_warm and math.huge or container.fn.idle_timeout * 1000
end
