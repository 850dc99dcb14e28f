package room

// addresses counts the places that the heaviest addresses hold, in a table of a fixed size.
//
// A slot belongs to one address. Another that falls on it is never refused, but wears
// its count down by one, and takes it over at zero. So the many who hold one place pass
// through, and one that keeps asking keeps its slot.
type addresses [8192]holding

type holding struct {
	address uint64 // a digest
	// count is how many places it held when the head was at since. The last of them is last.
	count, since, last float64
}

// take notes that an address gets a place, unless it holds most already.
func (a *addresses) take(address uint64, place, head, most float64) bool {
	h := &a[address%uint64(len(a))]
	// Its places are taken to be spread evenly up to the last.
	if head >= h.last {
		h.count = 0
	} else {
		h.count *= (h.last - head) / (h.last - h.since)
	}
	h.since = head
	switch {
	case h.address != address && h.count > 1:
		h.count--
	case h.address != address:
		*h = holding{address: address, count: 1, since: head, last: place}
	case h.count > most-1:
		return false
	default:
		h.count, h.last = h.count+1, max(h.last, place)
	}
	return true
}
