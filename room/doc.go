// Package room is a waiting room. It lets new visitors in at a set rate, and has
// the others wait in order of arrival. It holds no connection and no memory for a
// waiter, and goes on without Redis. Use [Room.Middleware], or [Room.Admit] if the
// token is to travel in something other than a cookie.
//
// # The line
//
// The line is two numbers. The tail is the last place that was handed out, and the
// head is the last that has been called. The head is a clock: at 20 visitors a second
// it gains 20 a second. A newcomer takes the place after the tail. If that has been
// called already they walk in, and otherwise they get a signed ticket with its number.
// The tail never lags more than Burst behind the head, so a quiet room is a token bucket.
//
// A waiter asks again with the ticket, and any instance compares it with its own head.
// In their turn they get a signed pass, which each later request extends.
//
// # Places that nobody claims
//
// Two more numbers count the visitors that were due at the room's rate, and those that
// entered. The difference is what the room owes. The head runs twice as fast for each
// 1.5 seconds' worth that is owed, beyond those who are on their way, up to 8 times the rate.
// If half of the waiters have left, it settles at twice the rate, and the inflow is the rate again.
//
// The same difference guards the door. If too many have entered, the head slows down. At
// 1.5 seconds' worth too many it stands still, and even those who were called wait a moment.
// So a crowd that is called at once, for whatever reason, still enters at the rate.
//
// A waiter is told to ask again before their turn could come at the highest speed,
// and at least once a minute. So nobody is late, and those far back ask seldom.
//
// # The fleet
//
// All four numbers only grow, so two copies merge by taking the larger of each. Every
// instance runs its own copy, and merges it with the one in Redis four times a second.
// Only a newcomer waits for Redis, to get a place that nobody else has. A Redis that
// comes back empty is filled by the next merge. A fifth number grows while any instance
// is paused, so that an idle one, which cannot know that the backend is down, waits too.
//
// Without Redis, an instance takes each visitor that it sees for one on every instance.
// Tickets carry the head and the tail too, so the waiters themselves keep the instances
// in step, and tell one that has just started where the line is. When Redis returns,
// a surplus of entries that was only guessed is dropped.
package room
