-- The default `network` policy: the one of FN_DOCKER_NETWORKS with the fewest containers.

---@param networks {name: string, containers: integer}[]
---@return string|false name false for the engine's default
return function(networks)
  local best
  for _, network in ipairs(networks) do
    if not best or network.containers < best.containers then best = network end
  end
  return best and best.name or false
end
