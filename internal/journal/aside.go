package journal

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"regexp"
	"time"
)

// Record is a run that was set aside. It converts to writebehind.SetAside, which explains its fields.
type Record struct {
	ID, Target, Client, Key, Body string
	Reason, Detail, Answer        string
	Count, Retries                int
	StoredAt, SetAsideAt          time.Time
}

// Describe adds to a Record what its first entry's data says, and the Answer of that entry's last Result.
type Describe func(record *Record, data, answer []byte)

var recordID = regexp.MustCompile(`^[0-9]{1,18}-[0-9]{1,18}$`)

func checkIDs(ids ...string) error {
	for _, id := range ids {
		if !recordID.MatchString(id) {
			return fmt.Errorf("%.40q is not the ID of a write that was set aside", id)
		}
	}
	return nil
}

// Records lists up to limit of a lane's records, oldest first, from the start or
// after an ID. It ends at the last one that exists when it starts. describe may be nil.
func (j *Journal) Records(ctx context.Context, lane, after string, limit int, describe Describe) ([]Record, error) {
	list, from, to := []Record{}, "-", "+"
	if after != "" {
		if err := checkIDs(after); err != nil {
			return list, err
		}
		from = "(" + after
	}
	for from != "("+to && len(list) < limit && ctx.Err() == nil {
		r, err := array(j.run(listScript, from, to, describe != nil))
		if len(r.array(1)) == 0 {
			return list, err
		}
		if to == "+" {
			to = r.text(0)
		}
		for i := range r.array(1) {
			f := r.array(1).array(i)
			if from = "(" + f.text(0); f.text(1) != lane || len(list) == limit {
				continue
			}
			record := Record{
				ID: f.text(0), Reason: f.text(2), Detail: f.text(3), Count: int(f.number(4)), Retries: int(f.number(8)),
				StoredAt: timeOf(f.text(5)), SetAsideAt: timeOf(f.text(0)),
			}
			if describe != nil {
				describe(&record, []byte(f.text(6)), []byte(f.text(7)))
			}
			list = append(list, record)
		}
	}
	return list, ctx.Err()
}

// Retry puts a lane's records back, behind what their keys have waiting. With
// no ids it takes them all, in order. It returns how many entries that was.
func (j *Journal) Retry(ctx context.Context, lane string, ids ...string) (int, error) {
	return j.resolve(ctx, "retry", lane, ids)
}

// Drop is Retry that deletes them for good.
func (j *Journal) Drop(ctx context.Context, lane string, ids ...string) (int, error) {
	return j.resolve(ctx, "drop", lane, ids)
}

func (j *Journal) resolve(ctx context.Context, verb, lane string, ids []string) (total int, err error) {
	defer j.pollSoon()
	if err = checkIDs(ids...); len(ids) == 0 {
		var all []Record // as many as the lane's Max
		all, err = j.Records(ctx, lane, "", math.MaxInt, nil)
		for _, record := range all {
			ids = append(ids, record.ID)
		}
	}
	for i := 0; i < len(ids) && err == nil; i++ {
		var n int
		n, err = j.run(resolveScript, ids[i], verb, j.cfg.Merged, lane).Int()
		total, err = total+n, cmp.Or(err, ctx.Err())
	}
	return total, err
}
