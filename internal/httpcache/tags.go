package httpcache

import (
	"context"
	"net/http"
	"sync"

	"github.com/snowshed/snowshed/internal/httpcache/rfc9111"
	"github.com/snowshed/snowshed/internal/httpcache/store"
)

// tagsHeader is AddTags for handlers in other processes. It never reaches a client.
const tagsHeader = "Snowshed-Tags"

// AddTags is responsecache.AddTags.
func AddTags(ctx context.Context, tags ...string) {
	if list, ok := ctx.Value(tagListKey{}).(*tagList); ok {
		list.add(tags...)
	}
}

type tagListKey struct{}

type tagList struct {
	mu   sync.Mutex
	tags map[store.Tag]struct{}
}

func (l *tagList) add(names ...string) { l.addHashed(namedTags(names)) }

func (l *tagList) addFrom(h http.Header) {
	for name := range rfc9111.Members(h[tagsHeader]) {
		l.add(name)
	}
	delete(h, tagsHeader)
}

func (l *tagList) addHashed(tags []store.Tag) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, t := range tags {
		if l.tags == nil {
			l.tags = map[store.Tag]struct{}{}
		}
		if len(l.tags) <= store.MaxTags {
			l.tags[t] = struct{}{}
		}
	}
}

// list reports false if there are too many.
func (l *tagList) list() (tags []store.Tag, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for t := range l.tags {
		tags = append(tags, t)
	}
	return tags, len(tags) <= store.MaxTags
}
