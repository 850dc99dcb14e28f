-- Frees for replay the entries of a lane whose senders were told that they are stored.
local lane, highest = ARGV[1], tonumber(ARGV[2])
writeEvenIfFull()
call('HDEL', unconfirmed, unpack(ARGV, 3))
raise('accepted ' .. lane, math.min(highest, recall('stored ' .. lane)))
return sighting(lane)
