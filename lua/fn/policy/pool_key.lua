-- The default `pool_key` policy: all calls of one version of a function share its containers.

---@return string
return function() return "" end
