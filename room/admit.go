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
	var answer turn
	switch {
	case !valid:
		rand.Read(t.visitor[:])
		answer = r.line.join(ctx, address)
	case !t.isPass:
		answer = r.line.poll(t)
	case t.expires.Sub(now) >= s.Session:
		return Decision{Admitted: true, Visitor: shown[:visitorText]}
	default:
		answer.Admitted = true
	}

	d := answer.Decision
	switch {
	case d.Crowded:
		return d
	case d.Admitted: // with a tenth to spare, so that few requests need a new pass
		d.TokenLife = s.Session + s.Session/10
		d.Token = s.signer.sign(token{visitor: t.visitor, isPass: true, expires: now.Add(d.TokenLife)})
		d.Visitor = d.Token[:visitorText]
	default: // one whose phone sleeps through the wait still has their place
		d.TokenLife = min(answer.longestWait+max(s.Session, leastGrace), maxLife)
		d.Token = s.signer.sign(token{visitor: t.visitor, expires: now.Add(d.TokenLife), place: answer.place, head: answer.head, tail: answer.tail})
	}
	return d
}
