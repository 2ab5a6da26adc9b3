-- Internal. Where the three databases differ.

---@class fn.Dialect
---@field options fun(lock_ms: integer): table<string, string> defaults for the backend's options
---@field later_options? table<string, string> added once a session has been opened
---@field setup fun(lock_ms: integer): string[] statements that start a session
---@field begin fun(lock_ms: integer): string
---@field for_update string makes a SELECT lock its rows
---@field numbered? boolean parameters are $1, $2, ...
---@field one_writer? boolean
---@field tables string lists the tables of the current schema
---@field lock_schema? string waits for other nodes' upgrades, and selects 1
---@field unlock_schema? string
---@field table_options string
---@field create_index string
---@field tuning? string makes it faster where it is allowed

---@param ms integer
---@return string
local function seconds(ms) return tostring(math.max(1, ms // 1000)) end

---@type table<string, fn.Dialect>
local M = {}

M.sqlite = {
  options = function(lock_ms) return { busy_timeout = tostring(lock_ms) } end,
  -- An empty file in the place of one that has gone would make SQLite delete the log beside it.
  later_options = { must_exist = "1" },
  setup = function() return { "PRAGMA synchronous = EXTRA", "PRAGMA cache_size = -512" } end,
  begin = function() return "BEGIN IMMEDIATE" end,
  for_update = "",
  one_writer = true,
  tables = "SELECT name FROM sqlite_master WHERE type = 'table'",
  table_options = "",
  create_index = "CREATE INDEX IF NOT EXISTS",
  tuning = "PRAGMA journal_mode = WAL",
}

M.postgres = {
  options = function(lock_ms) return { connect_timeout = seconds(lock_ms) } end,
  setup = function() return {} end,
  -- The second limit frees the locks of a node that vanishes in the middle of a write.
  begin = function(lock_ms)
    return ("BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = %d; "):format(lock_ms)
      .. ("SET LOCAL idle_in_transaction_session_timeout = %d"):format(4 * lock_ms)
  end,
  for_update = " FOR UPDATE",
  numbered = true,
  tables = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()",
  lock_schema = "SELECT 1 FROM pg_advisory_xact_lock(623036762)",
  table_options = "",
  create_index = "CREATE INDEX IF NOT EXISTS",
}

M.mysql = {
  options = function(lock_ms) return { timeout = seconds(lock_ms) } end,
  -- Outside strict mode, a value that is too long would be cut off in silence.
  setup = function(lock_ms)
    return {
      "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
      "SET autocommit = 1, sql_mode = 'STRICT_ALL_TABLES'",
      ("SET innodb_lock_wait_timeout = %s, lock_wait_timeout = %s"):format(
        seconds(lock_ms),
        seconds(lock_ms)
      ),
    }
  end,
  begin = function() return "BEGIN" end,
  for_update = " FOR UPDATE",
  tables = "SELECT table_name FROM information_schema.tables WHERE table_schema = DATABASE()",
  lock_schema = "SELECT GET_LOCK('623036762', @@lock_wait_timeout)",
  unlock_schema = "SELECT RELEASE_LOCK('623036762')",
  -- So that names compare as they do on the other two.
  table_options = " DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_bin",
  create_index = "CREATE INDEX",
}

return M
