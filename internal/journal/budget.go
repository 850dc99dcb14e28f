package journal

import (
	"slices"
	"time"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/redislua"
)

// All journals on a server share half of its maxmemory: 7/16 for their entries
// and 1/16 for their receipts. Each append adds up what the others hold.
const (
	// The oldest receipts of a journal go early beyond these, whatever the server's size.
	maxReceipts    = 200_000
	maxAnswerBytes = 128 << 20
	// receiptOverhead is about what Redis spends on a receipt besides its answer.
	receiptOverhead = 250
	// A journal is listed for this long after it last held an entry.
	listedFor = 7 * 24 * time.Hour
)

var listJournalsScript = redisio.NewScript(redislua.Members + `
renewMember(KEYS[1], ARGV[1], clock(), ARGV[2])
return redis.call('ZRANGE', KEYS[1], 0, -1)`)

// entryBudget is 0 if the server has no bound.
func entryBudget(info redisio.ServerInfo) int64 { return info.MaxMemory / 16 * 7 }

// nearlyFull reports whether other data has left so little room that more entries would make an outage.
func nearlyFull(info redisio.ServerInfo) bool {
	return info.MaxMemory > 0 && info.Policy == "noeviction" && info.UsedMemory > info.MaxMemory/8*7
}

// receiptBounds are this journal's even part of the room for receipts.
func (j *Journal) receiptBounds() (count, answerBytes int64) {
	info := j.link.LastServerInfo(j.key("lanes"))
	if info.MaxMemory == 0 {
		return maxReceipts, maxAnswerBytes
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	share := info.MaxMemory / 16 / int64(1+len(j.neighbours))
	return min(max(share/2/receiptOverhead, 1), maxReceipts), min(share/2, maxAnswerBytes)
}

// sharingMemory returns the usage keys of the other journals, if the server has a bound.
func (j *Journal) sharingMemory(info redisio.ServerInfo) []string {
	if info.MaxMemory == 0 {
		return nil
	}
	j.mu.Lock()
	known := j.neighbours
	j.mu.Unlock()
	if known != nil {
		return known
	}
	return j.findNeighbours()
}

// findNeighbours puts this journal on the list of all, and reads the others from it.
func (j *Journal) findNeighbours() []string {
	own := j.key("usage")
	c := listJournalsScript.Command([]string{j.link.Key("journal:v1:all")}, own, listedFor.Milliseconds())
	c.Exempt = true
	all, err := j.link.Do(j.life, c).StringSlice()

	j.mu.Lock()
	defer j.mu.Unlock()
	if err == nil {
		j.neighbours = slices.DeleteFunc(all, func(key string) bool { return key == own })
	}
	return j.neighbours
}
