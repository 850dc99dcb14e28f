package room

import (
	"context"
	"crypto/rand"
	"time"
)

// leastGrace is how long a ticket outlasts its turn, unless the Session is longer.
const leastGrace = 10 * time.Minute

// Decision is the answer to one request.
type Decision struct {
	// Admitted says that the request may go on. Otherwise the visitor is to ask again after RetryAfter.
	Admitted   bool
	RetryAfter time.Duration
	// Visitor names one who was admitted. It is the same for all copies of their pass.
	Visitor string
	// Token, unless it is empty, is what the visitor must show from now on. It lasts for TokenLife.
	Token     string
	TokenLife time.Duration

	// Ahead counts the places in front of a waiter, and Wait is how long they should take.
	Ahead int
	Wait  time.Duration
	// Stopped says that the line stands still, so that Wait is unknown.
	Stopped bool
	// Crowded says that the visitor got no place, because their address has too many.
	Crowded bool
}

// Admit decides on a request that shows a token, or "". One with a forged or an expired token is a
// newcomer's. Only a newcomer may wait for Redis. If address is empty, it can take any number of places.
func (r *Room) Admit(ctx context.Context, shown, address string) Decision {
	s, now := r.settings.Load(), time.Now()
	t, valid := s.signer.read(shown, now)
	switch {
	case !valid:
		t = token{}
	case t.isPass && t.expires.Sub(now) >= s.Session:
		return Decision{Admitted: true, Visitor: shown[:visitorText]}
	}
	d, next := r.decide(ctx, t, address, now)
	if !d.Crowded {
		d.Token = s.signer.sign(next)
	}
	if d.Admitted {
		d.Visitor = d.Token[:visitorText]
	}
	return d
}

// decide returns the token that replaces the one shown, which is zero for a newcomer.
func (r *Room) decide(ctx context.Context, shown token, address string, now time.Time) (Decision, token) {
	var answer turn
	switch {
	case shown.isPass:
		answer.Admitted = true
	case shown.expires.IsZero():
		rand.Read(shown.visitor[:])
		answer = r.line.join(ctx, address)
	default:
		answer = r.line.poll(shown)
	}

	d, session := answer.Decision, r.settings.Load().Session
	switch {
	case d.Crowded:
		return d, token{}
	case d.Admitted: // with a tenth to spare, so that few requests need a new pass
		d.TokenLife = session + session/10
		return d, token{visitor: shown.visitor, isPass: true, expires: now.Add(d.TokenLife)}
	}
	// One whose phone sleeps through the wait still has their place.
	d.TokenLife = min(answer.longestWait+max(session, leastGrace), maxLife)
	return d, token{visitor: shown.visitor, expires: now.Add(d.TokenLife), place: answer.place, head: answer.head, tail: answer.tail}
}
