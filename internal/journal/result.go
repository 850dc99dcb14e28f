package journal

import "time"

// Run is the entries at the front of one key's queue, oldest first. If the
// journal is Merged, a run that comes again has the same entries.
type Run []Stored

// Stored is an entry as it comes back.
type Stored struct {
	ID   string
	Data []byte
	// At is when it was stored, or put back by an operator.
	At time.Time
	// Tried says that the journal may have sent it before.
	Tried bool
}

// Verdict is how a call of Apply ended.
type Verdict int

// The verdicts.
const (
	// Failed means that the backend was called, and may or may not have committed.
	Failed Verdict = iota
	// Applied ends the wait of all the runs.
	Applied
	// Postponed means that nothing was applied: the backend cannot be called now, or asks for time.
	Postponed
	// Rejected means that one of the runs will never succeed as things are.
	Rejected
)

// Why a run is set aside.
const (
	ReasonFailing    = "keeps-failing"
	ReasonRefused    = "refused"
	ReasonUncertain  = "uncertain"
	ReasonExpired    = "expired"
	ReasonUnreadable = "unreadable"
	ReasonNoRoute    = "no-route"
)

// Result is what Apply reports.
type Result struct {
	Verdict Verdict
	// Answer is kept for Lookup, if the call was for one entry and ends its wait.
	Answer []byte
	// Reason and Detail tell an operator why a run was set aside. They are not sealed.
	Reason, Detail string
	// Needs names what this instance lacks. While another offers it, the run is not Rejected.
	Needs string
	// Wait is the least time before the key's next try, of this run or the one behind it.
	Wait time.Duration
	// Patience is how long after its last failure a Rejected run is still tried again.
	Patience time.Duration
	// Unavailable says that the failure looks like a backend that is down, and
	// Unexplained that it may as well be that as a bad write.
	Unavailable, Unexplained bool
	// OthersSucceed says that the backend has lately answered calls outside the lane.
	OthersSucceed bool
}

// SecretOffer is how Offers and Needs name a secret. No lane has such a name.
func SecretOffer(id string) string { return "\nsecret " + id }
