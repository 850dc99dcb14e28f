package chain

import (
	"slices"

	"github.com/snowshed/snowshed/internal/bloom"
	"github.com/snowshed/snowshed/internal/pages"
)

// Exists ties a path parameter to an existence filter.
type Exists struct {
	Filter      *bloom.Filter
	Name, Param string
}

// filter refuses an id that is known not to exist.
func (q *run) filter(hasCopy bool) *refusal {
	rt := q.route
	if rt.Exists == nil || hasCopy || rt.Mode == Off || q.origin == Refresh || q.predicted() {
		return nil
	}
	// On a route for any method, a write may be what creates the id. So may one that waits in the journal.
	mustExist := q.reads() || rt.Match.Method != "" && rt.Creates == nil && !q.write.isBehindBacklog()
	if mustExist && rt.Exists.Filter.Absent(&q.ctx, q.client.Param(rt.Exists.Param)) {
		return &refusal{outcome: Rejected, page: pages.Page{Kind: pages.NotFound}}
	}
	return nil
}

// A cached 404 on a route with exists has a tag for any id of its filter, one for
// its id as written, and one for each id that it could be a spelling of. So
// creating 42 removes the 404 of 042. No configured tag holds a newline.
func anyIDTag(filterName string) string { return "\n" + filterName }

func idTags(filterName, id string, keys ...string) []string {
	stem := anyIDTag(filterName) + "\n"
	tags := []string{stem + id}
	for _, key := range keys {
		if key != id {
			tags = append(tags, stem+key)
		}
	}
	return tags
}

func (q *run) notFoundTags() []string {
	exists := q.route.Exists
	if exists == nil {
		return nil
	}
	id := q.client.Param(exists.Param)
	return append(idTags(exists.Name, id, bloom.Keys(id)...), anyIDTag(exists.Name))
}

// maxCreatedTags keeps a bulk import from invalidating a tag for each of its ids.
const maxCreatedTags = 64

// CreatedTags are those of the cached 404s that new ids make wrong. An id of "" is unknown.
func CreatedTags(filterName string, ids ...string) (tags []string) {
	if len(ids) > maxCreatedTags || slices.Contains(ids, "") {
		return []string{anyIDTag(filterName)}
	}
	for _, id := range ids {
		tags = append(tags, idTags(filterName, id, bloom.Key(id))...)
	}
	return tags
}
