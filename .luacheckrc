-- Redis runs scripts on Lua 5.1, with these additions.
std = "lua51"
read_globals = { "redis", "KEYS", "ARGV", "cjson", "cmsgpack", "struct", "bit" }
max_line_length = 120

-- Includes are joined to a script when it is loaded, so one file may define what another uses.
allow_defined_top = true
