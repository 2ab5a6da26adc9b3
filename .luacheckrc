std = "lua54"
max_line_length = 120 -- StyLua wraps code at 110, but not comments and strings
self = false

files["spec"] = { std = "+busted" }
files["bench"] = { std = "+busted" }
files["lua/fn/types"] = { unused = false, unused_args = false, max_line_length = false }
