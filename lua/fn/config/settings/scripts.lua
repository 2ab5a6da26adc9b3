-- Internal. Hooks, policies and their budgets.

---@type fn.Setting[]
return {
}
