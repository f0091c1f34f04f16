"""Rolls some Redis keys back, or removes them, in one atomic step."""

_DUMP = """
local found = {}
for _, key in ipairs(redis.call('KEYS', ARGV[1])) do
  found[#found + 1] = key
  found[#found + 1] = redis.call('DUMP', key)
end
return found
"""
_RESTORE = """
for _, key in ipairs(redis.call('KEYS', ARGV[1])) do redis.call('UNLINK', key) end
for i = 2, #ARGV, 2 do redis.call('RESTORE', ARGV[i], 0, ARGV[i + 1]) end
"""


def snapshot(client, pattern):
    return client.eval(_DUMP, 0, pattern)


def restore(client, pattern, saved=()):
    client.eval(_RESTORE, 0, pattern, *saved)
