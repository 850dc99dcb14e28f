package room

// generation is how many entries are remembered at least. Twice as many take about a megabyte.
const generation = 1 << 15

// entries remembers who has entered with a ticket, so that no ticket is counted twice: its
// copies would use up the turns of others. The zero value is empty.
type entries struct {
	newer, older map[[visitorSize]byte]struct{}
	// These are the highest places among newer, older, and all that have been forgotten.
	newerPlace, olderPlace, forgottenPlace float64
}

// mayHave reports whether the ticket has entered, or is so old that this is no longer known.
func (e *entries) mayHave(ticket token) bool {
	_, inNewer := e.newer[ticket.visitor]
	_, inOlder := e.older[ticket.visitor]
	return inNewer || inOlder || e.forgottenPlace > 0 && ticket.place <= e.forgottenPlace
}

func (e *entries) add(ticket token) {
	if e.newer == nil || len(e.newer) == generation {
		e.older, e.newer = e.newer, map[[visitorSize]byte]struct{}{}
		e.forgottenPlace, e.olderPlace = e.olderPlace, e.newerPlace
	}
	e.newer[ticket.visitor] = struct{}{}
	e.newerPlace = max(e.newerPlace, ticket.place)
}
