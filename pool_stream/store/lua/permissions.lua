#!lua flags=no-writes
-- Which of the commands that the other scripts use are denied to this user. It runs none of them.
-- KEYS[1]  a key of the deployment
-- ARGV     the commands

local denied = {}
for _, command in ipairs(ARGV) do
  -- Some versions insist on a fitting number of arguments.
  for count = 4, 1, -1 do
    local fits, allowed = pcall(redis.acl_check_cmd, command, unpack({ KEYS[1], KEYS[1], KEYS[1], KEYS[1] }, 1, count))
    if fits then
      denied[#denied + 1] = not allowed and command or nil
      break
    end
  end
end
return denied
