package chain

import (
	"net/http"
	"path"
	"strings"
	"sync/atomic"

	"github.com/snowshed/snowshed/internal/pages"
)

// servedReceipt answers r and reports true if it asks for the receipt of a deferred write.
func (e *Engine) servedReceipt(w http.ResponseWriter, r *http.Request) bool {
	if e.Journal.Load() == nil {
		return false
	}
	e.Server.Notice(r)
	if r.Method != http.MethodGet && r.Method != http.MethodHead || !strings.HasPrefix(r.URL.Path, e.Policy.Load().ReceiptPath) {
		return false
	}
	e.SendReceipt(w, r)
	return true
}

// SendReceipt answers for the receipt whose token ends r's path.
func (e *Engine) SendReceipt(w http.ResponseWriter, r *http.Request) {
	p, stage := e.Policy.Load(), e.Journal.Load()
	page := pages.Page{Kind: pages.NotFound}
	if arrived, ok := r.Context().Value(receiptTrialKey{}).(*atomic.Bool); ok {
		arrived.Store(true)
	} else if stage != nil {
		page = stage.Receipt(w, r, p.ReceiptPath, path.Base(r.URL.Path))
	}
	if page.Kind != "" {
		p.Pages.Send(w, r, page)
	}
}
