-- Returns the data of some of the entries asked for, and 0 for one that is missing.
local found, bytes = {}, 0
for i = 2, #ARGV, 2 do
  local data = readData(ARGV[1], ARGV[i], ARGV[i + 1])
  found[#found + 1], bytes = data or 0, bytes + #(data or '')
  if bytes > 262144 then break end
end
return found
