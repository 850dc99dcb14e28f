package journal

import (
	"time"

	"github.com/snowshed/snowshed/internal/redisio"
)

// A Redis that restarts empty, or from a snapshot, shows no error. So the
// journal keeps a few figures that only grow, in the hash "history", and each
// instance remembers the latest that it saw. If one has shrunk, Redis has gone back.
//
//	since          when this history began; another value means that all was lost
//	stored LANE    how many entries the lane has ever stored
//	accepted LANE  the highest of those numbers whose sender was told "stored"
//	begun          when a run that must not be repeated was last about to be sent
//	sent           the latest of those times whose run did reach the backend
//	seen           when an instance last polled
//	doubt          entries stored before this time may have been applied
//
// An instance remembers accepted and sent, and compares them with stored and
// begun. The replicas had confirmed those, so a failover raises no false alarm.
//
// Say that a snapshot is taken with stored at 600. By the crash those have been
// applied, and 40 more wait. An instance that saw accepted at 640 now finds
// stored at 600, and reports 40 as lost. It also finds begun behind the sent
// that it saw, and raises doubt, so the 600 are set aside and not sent again.

// sighting is one lane's part of the history, at one moment. Times are in microseconds, by Redis's clock.
type sighting struct {
	at               int64
	since            string
	stored, accepted int64
	sent             int64
	// held counts the entries that wait or are set aside.
	held int64
}

func parseSighting(r reply) sighting {
	return sighting{at: r.number(0), since: r.text(1), stored: r.number(2), accepted: r.number(3), sent: r.number(4), held: r.number(5)}
}

// addOwn notes an entry that this instance has accepted, which Redis may lose before the next sighting.
func (s *sighting) addOwn(a attempt) {
	if a.at > s.at && a.number > s.stored {
		if s.held == 0 {
			s.since = "" // an empty lane is not watched, so the history may have begun anew
		}
		s.at, s.stored, s.held = a.at, a.number, a.held
	}
	if a.number <= s.stored {
		s.accepted = max(s.accepted, a.number)
	}
}

// lostSince counts the entries that were held then, and that Redis no longer knows of.
func (now sighting) lostSince(then sighting) int64 {
	if then.since != "" && now.since != then.since {
		return then.held
	}
	return min(then.held, max(then.accepted-now.stored, 0))
}

// witness is what this instance knows of the fleet's sends. Journal.mu guards it.
type witness struct {
	sent int64
	// begun is that of its own latest job, and sending counts the jobs whose result is open.
	begun   int64
	sending int
	// firstServer is the run ID of the first server that it reached.
	firstServer string
}

// lastSend is the latest time at which a run may have been sent.
func (w *witness) lastSend() int64 {
	if w.sending > 0 {
		return max(w.sent, w.begun)
	}
	return w.sent
}

// unseenRestart returns when the server started, if it may have loaded an old
// snapshot then, and this instance came too late to know. Otherwise it is 0.
func (w *witness) unseenRestart(info redisio.ServerInfo) int64 {
	if w.firstServer == "" {
		w.firstServer = info.RunID
	}
	if !info.Known || info.AppendOnly || info.RunID != w.firstServer {
		return 0
	}
	return max(info.Started.UnixMicro(), 0)
}

// see needs j.mu.
func (j *Journal) see(l *lane, now sighting) {
	if now.at <= l.seen.at { // replies overtake one another
		return
	}
	j.countLost(l, now.lostSince(l.seen))
	if now.stored >= l.seen.accepted { // Redis may not have this instance's latest verdicts yet
		now.accepted = max(now.accepted, l.seen.accepted)
	}
	l.stranded = min(l.stranded, int(now.held))
	l.seen, j.witness.sent = now, max(j.witness.sent, now.sent)
}

// seeStranded takes how many of a lane's entries wait in no key's queue, as after an eviction. It needs j.mu.
func (j *Journal) seeStranded(l *lane, count int) {
	j.countLost(l, int64(count-l.stranded))
	l.stranded = max(l.stranded, count)
}

// countLost needs j.mu.
func (j *Journal) countLost(l *lane, count int64) {
	if count > 0 {
		l.lost, l.lostAt = l.lost+uint64(count), time.Now()
		j.log.Error("Redis has lost accepted writes", "journal", l.name, "count", count)
	}
}
