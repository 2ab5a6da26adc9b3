-- Internal.

---How long a request's client waited. Observers hear of a detached call only once it has run.
---@param request fn.Request one that has ended
---@return number ms
return function(request)
  local call, elapsed = request.call, request.ended - request.began
  if call and call.detached and request.status == 202 then return elapsed - call.run_ms end
  return elapsed
end
