package journal

import (
	"context"
	"fmt"
	"iter"
	"regexp"
	"time"
)

// Record is a run that was set aside.
type Record struct {
	// ID names the record, and sorts it among the others.
	ID string
	// Target, Client, Key, Body and Answer describe its first entry. The journal's user fills them in.
	Target, Client, Key, Body string
	Reason, Detail, Answer    string
	Count, Retries            int
	StoredAt, SetAsideAt      time.Time
}

// Describe adds to a Record what its first entry's data says, and the Answer of that entry's last Result.
type Describe func(record *Record, data, answer []byte)

var recordID = regexp.MustCompile(`^[0-9]{1,18}-[0-9]{1,18}$`)

func checkID(id string) error {
	if !recordID.MatchString(id) {
		return fmt.Errorf("%.40q is not the ID of a write that was set aside", id)
	}
	return nil
}

// Records lists up to limit of a lane's records, oldest first, from the start
// or after an ID.
func (j *Journal) Records(ctx context.Context, lane, after string, limit int, describe Describe) (list []Record, err error) {
	for record, err := range j.records(ctx, lane, after, describe) {
		if err != nil || len(list) >= limit {
			return list, err
		}
		list = append(list, record)
	}
	return list, nil
}

// records ends at the last one that exists when it starts. An empty lane means all.
func (j *Journal) records(ctx context.Context, lane, after string, describe Describe) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		from, to := "-", "+"
		if after != "" {
			if err := checkID(after); err != nil {
				yield(Record{}, err)
				return
			}
			from = "(" + after
		}
		for from != "("+to {
			r, err := array(j.run(listScript, from, to, describe != nil))
			if err == nil {
				err = ctx.Err()
			}
			if err != nil {
				yield(Record{}, err)
			}
			if err != nil || len(r.array(1)) == 0 {
				return
			}
			if to == "+" {
				to = r.text(0)
			}
			for i := range r.array(1) {
				f := r.array(1).array(i)
				from = "(" + f.text(0)
				if lane != "" && f.text(1) != lane {
					continue
				}
				record := Record{ID: f.text(0), Reason: f.text(2), Detail: f.text(3), Count: int(f.number(4)), StoredAt: timeOf(f.text(5)), SetAsideAt: timeOf(f.text(0))}
				if describe != nil {
					record.Retries = int(f.number(8))
					describe(&record, []byte(f.text(6)), []byte(f.text(7)))
				}
				if !yield(record, nil) {
					return
				}
			}
		}
	}
}

// Retry puts a lane's records back, behind what their keys have waiting. With
// no ids it takes them all, in order. It returns how many entries that was.
func (j *Journal) Retry(ctx context.Context, lane string, ids ...string) (int, error) {
	defer j.pollSoon()
	return j.resolve(ctx, "retry", lane, ids)
}

// Drop is Retry that deletes them for good.
func (j *Journal) Drop(ctx context.Context, lane string, ids ...string) (int, error) {
	defer j.pollSoon()
	return j.resolve(ctx, "drop", lane, ids)
}

func (j *Journal) resolve(ctx context.Context, verb, lane string, ids []string) (total int, err error) {
	one := func(id string) error {
		n, err := j.run(resolveScript, id, verb, j.cfg.Merged, lane).Int()
		total += n
		return err
	}
	for _, id := range ids {
		if err := checkID(id); err != nil {
			return 0, err
		}
	}
	for _, id := range ids {
		if err := one(id); err != nil {
			return total, err
		}
	}
	if len(ids) > 0 {
		return total, nil
	}
	for record, err := range j.records(ctx, lane, "", nil) {
		if err == nil {
			err = one(record.ID)
		}
		if err != nil {
			return total, err
		}
	}
	return total, nil
}
