package admit

import "slices"

// maxSharing bounds one request's calls that run without a slot of their own,
// since calls made in parallel cannot be told from nested ones.
const maxSharing = 2

// nestedCall is an admitted call to a database.
type nestedCall struct {
	permit  *Permit
	hasSlot bool
}

// takeBackendSlot lets a call to a database go without a slot if none is free and
// its request holds one. Otherwise it could wait for the call that waits for it.
func (a *attempt) takeBackendSlot() (ok bool) {
	slots, outer := a.backend.slots, a.dependent()
	if !a.req.Guarded.Database || outer == nil || slots.Queue == nil {
		return a.takeSlot(slots, &a.slot)
	}
	a.slot, ok = slots.TryEnter(a.req.forQueue())
	if !ok && outer.addNested(nestedCall{a.Permit, false}) {
		return true
	}
	return (ok || a.takeSlot(slots, &a.slot)) && outer.addNested(nestedCall{a.Permit, true})
}

// addNested reports false for a call without a slot that has none to share.
func (p *Permit) addNested(call nestedCall) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	d := p.dependencies // the call has begun as one
	d.nested = slices.DeleteFunc(d.nested, func(c nestedCall) bool { return c.permit.done.Load() })
	withSlot := map[bool]int{}
	for _, c := range d.nested {
		if c.permit.backend.cfg.Load == call.permit.backend.cfg.Load {
			withSlot[c.hasSlot]++
		}
	}
	if !call.hasSlot && (withSlot[true] == 0 || withSlot[false] >= maxSharing) {
		return false
	}
	d.nested = append(d.nested, call)
	return true
}
