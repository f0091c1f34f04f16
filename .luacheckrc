-- `make lint` checks each script with its includes filled in. Redis runs them on Lua 5.1, with these additions.
std = "lua51"
read_globals = { "redis", "KEYS", "ARGV", "cmsgpack", "struct" }
max_line_length = 120

ignore = { "211" } -- no script uses all that its includes define
