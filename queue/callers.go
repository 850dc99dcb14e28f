package queue

import (
	"cmp"
	"hash/maphash"
	"math"
	"slices"
	"strings"
	"time"
)

const (
	// The table of callers has a fixed size. A new caller replaces the lightest
	// of its set, so a flood of new names cannot make the queue forget a heavy one.
	callerSets, callersInSet = 128, 8
	// maxName is how many bytes of a caller's name are kept for HeldBack.
	maxName = 128
	// fadeTime is what "lately" means: use counts e times less after this long.
	fadeTime = 2 * time.Second
)

// CallerStats describes a caller whom fairness holds back. Its figures fade by
// half in about 1.4 seconds.
type CallerStats struct {
	// Caller is Request.Caller, cut to 128 bytes.
	Caller string
	// Used is the slot time that it has had lately.
	Used time.Duration
	// Refused is how many of its calls were refused or shed lately.
	Refused int
}

// account is the slot time, in seconds, of one caller or of several.
type account struct {
	used    float64 // by calls that have ended, times callers.scale
	pending float64 // charged for calls that wait or run
}

type caller struct {
	hash uint64
	account
	calls, held int32   // calls that wait or run, and slots that they hold
	refused     float64 // times callers.scale
	name        string  // set once it is held back
}

// id is 0 for a call that has no caller.
func (c *caller) id() uint64 {
	if c == nil {
		return 0
	}
	return c.hash
}

// callers knows how much each caller has used lately. Instead of shrinking
// every old figure as time passes, it scales new ones up.
type callers struct {
	seed     maphash.Seed
	table    *[callerSets * callersInSet]caller // made at first use
	scale    float64
	scaled   time.Time
	total    account
	heaviest *caller
	cost     average // of a call
}

func (cs *callers) inUse() bool { return cs.table != nil }

// fade moves the scale on to now. When that has grown large it starts again
// from 1, and fade returns the factor by which it shrank all scaled figures.
func (cs *callers) fade(now time.Time) (shrunk float64) {
	if !cs.inUse() {
		return 1
	}
	elapsed := now.Sub(cs.scaled)
	if elapsed < fadeTime/100 {
		return 1
	}
	cs.scaled = now
	cs.scale *= math.Exp(min(float64(elapsed)/float64(fadeTime), 100))
	if cs.scale < 1e30 {
		return 1
	}
	shrunk, cs.scale = 1/cs.scale, 1
	cs.total.used *= shrunk
	for i := range cs.table {
		cs.table[i].used *= shrunk
		cs.table[i].refused *= shrunk
	}
	return shrunk
}

func (cs *callers) weight(a account) float64 { return a.used/cs.scale + a.pending }

// unit is the cost of an average call.
func (cs *callers) unit() float64 {
	if cs.cost.count == 0 {
		return 0.01
	}
	return max(cs.cost.value, 1e-6)
}

func (cs *callers) find(name string, now time.Time) *caller {
	if !cs.inUse() {
		cs.seed, cs.table = maphash.MakeSeed(), new([callerSets * callersInSet]caller)
		cs.scale, cs.scaled, cs.heaviest = 1, now, &cs.table[0]
	}
	hash := maphash.String(cs.seed, name)
	set := cs.table[hash%callerSets*callersInSet:][:callersInSet]
	var idle *caller
	for i := range set {
		c := &set[i]
		if c.hash == hash {
			return c
		}
		if c.calls == 0 && (idle == nil || c.used < idle.used) {
			idle = c
		}
	}
	if idle != nil {
		*idle = caller{hash: hash}
		return idle
	}
	// Every entry has calls under way, so this caller shares the lightest.
	lightest := &set[0]
	for i := range set {
		if cs.weight(set[i].account) < cs.weight(lightest.account) {
			lightest = &set[i]
		}
	}
	return lightest
}

// spend adds the cost of a call that has ended.
func (cs *callers) spend(c *caller, cost float64) {
	c.used += cost * cs.scale
	cs.total.used += cost * cs.scale
	cs.cost.add(cost, 256)
	cs.noteWeight(c)
}

func (cs *callers) noteWeight(c *caller) {
	if cs.weight(c.account) > cs.weight(cs.heaviest.account) {
		cs.heaviest = c
	}
}

// isHeavy reports whether c has used more than a few calls' worth, a notable
// part of the whole, and at least half as much as anyone.
func (cs *callers) isHeavy(c *caller) bool {
	return cs.weight(c.account) >= max(4*cs.unit(), cs.weight(cs.total)/32, cs.weight(cs.heaviest.account)/2)
}

func (cs *callers) noteRefused(c *caller, name string) {
	if c == nil {
		return
	}
	c.refused += cs.scale
	if c.name == "" && cs.isHeavy(c) && c.hash == maphash.String(cs.seed, name) {
		c.name = strings.Clone(strings.ToValidUTF8(name[:min(len(name), maxName)], "?"))
	}
}

func (cs *callers) heldBack(n int) []CallerStats {
	if !cs.inUse() {
		return nil
	}
	var list []CallerStats
	for i := range cs.table {
		c := &cs.table[i]
		if refused := int(math.Round(c.refused / cs.scale)); refused > 0 && c.name != "" && cs.isHeavy(c) {
			list = append(list, CallerStats{Caller: c.name, Used: duration(c.used / cs.scale), Refused: refused})
		}
	}
	slices.SortFunc(list, func(a, b CallerStats) int { return cmp.Compare(b.Used, a.Used) })
	return list[:min(max(n, 0), len(list))]
}
