// Package queue decides who gets a slot next, who waits and who is turned away.
//
// Higher priority goes first, and pushes the lowest waiter out of a full queue.
// Within a priority, callers who have used little slot time lately go before
// those who have used much. Among equals the order is first in, first out, so a
// burst is served as it came. Once a priority's line has stood for 100 ms without
// getting shorter, the newest go first and the old who can no longer be served in
// time are shed: under overload, those who are served are served quickly.
//
// With [Config.Adaptive] there is no limit until fewer calls at once prove to be
// quicker. The queue then finds the number of slots itself, for as long as the
// overload lasts. Queues in many processes can share one backend that way.
//
// # Fairness
//
// A caller's use is its slot time of the last few seconds, and callers within about 40% of each
// other may count as equals. In a full queue, a lighter caller pushes out a heavier one. A caller
// that is alone can hold every slot. If another has called in the last 5 s, heavy callers must
// leave free what the light ones need: at least one slot, unless there is only one, and at most
// half of them, or three quarters if nobody may wait. So many users behind one address lose little.
//
// A queue remembers 1,024 callers and 512 routes, in about 100 KiB. A new caller replaces a light
// one, so a flood of new names cannot hide a heavy one.
package queue
