-- For placers: the runners in their order, from one of them on and wrapping round.

---@generic T
---@param list T[]
---@param first integer
---@return T[]
return function(list, first)
  return table.move(list, 1, first - 1, #list - first + 2, table.move(list, first, #list, 1, {}))
end
