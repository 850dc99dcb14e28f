local due, token, ends = base .. 'due:' .. ARGV[1], ARGV[2], whole(clock() + ARGV[3])
writeEvenIfFull()
for i = 4, #ARGV do
  if head(ARGV[i]) ~= token then return 0 end
  call('ZADD', due, ends, ARGV[i])
end
return 1
