-- Internal. Where apps, fns and triggers are stored.

---@type fn.Setting[]
return {
  {
    key = "database.url",
    type = "string",
    default = "sqlite3://./data/fn.db",
    env = "FN_DB_URL",
    env_file = true,
    secret = true,
    flag = "--db-url",
    doc = "The database.",
  },
  {
    key = "database.connect_tries",
    type = "integer",
    default = 10,
    env = "FN_DS_DB_PING_MAX_RETRIES",
    doc = "Tries to reach it at start, a second apart.",
  },
}
