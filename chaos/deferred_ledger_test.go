package chaos

import (
	"math/rand/v2"
	"sync"
)

// failureRates are the shares of writes that fail before their commit, and after it.
type failureRates struct{ before, after float64 }

var (
	up    = failureRates{}
	flaky = failureRates{before: 0.05, after: 0.05}
	down  = failureRates{before: 1}
)

// ledger is a database that stores each write's key in the write's transaction.
type ledger struct {
	mu      sync.Mutex
	random  *rand.Rand
	rates   failureRates
	keys    map[string]bool
	applied [maxCarts][]int
	repeats int
}

func newLedger(seed uint64) *ledger {
	return &ledger{random: rand.New(rand.NewPCG(seed, 1)), keys: map[string]bool{}}
}

func (l *ledger) become(rates failureRates) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.rates = rates
}

// write reports whether its caller hears of a success.
func (l *ledger) write(cart, number int, key string) bool {
	l.mu.Lock()
	luck, rates := l.random.Float64(), l.rates
	l.mu.Unlock()
	if luck >= rates.before {
		l.commit(cart, number, key)
	}
	return luck >= rates.before+rates.after
}

func (l *ledger) commit(cart, number int, key string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.keys[key] {
		l.repeats++
		return
	}
	l.keys[key] = key != ""
	l.applied[cart] = append(l.applied[cart], number)
}

type faults struct{ lost, outOfOrder, doubled int }

// check judges only acknowledged writes: one that was answered "busy" may or may not have been applied.
func (l *ledger) check(acknowledged [][]int) (found faults) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for cart, numbers := range acknowledged {
		effects, highest := map[int]int{}, -1
		for _, number := range numbers {
			effects[number] = 0
		}
		for _, number := range l.applied[cart] {
			switch count, wanted := effects[number]; {
			case !wanted:
				continue
			case count > 0:
				found.doubled++
			case number < highest:
				found.outOfOrder++
			}
			effects[number]++
			highest = max(highest, number)
		}
		for _, count := range effects {
			if count == 0 {
				found.lost++
			}
		}
	}
	return found
}
