package chain

import (
	"net/http"
	"path"
	"strings"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/respond"
)

// servedReceipt answers r and reports true if it asks for the receipt of a deferred write.
func (e *Engine) servedReceipt(w http.ResponseWriter, r *http.Request) bool {
	if e.Journal.Load() == nil {
		return false
	}
	e.Server.notice(r)
	if r.Method != http.MethodGet && r.Method != http.MethodHead || !strings.HasPrefix(r.URL.Path, e.Policy.Load().ReceiptPath) {
		return false
	}
	e.SendReceipt(w, r)
	return true
}

// SendReceipt answers for the receipt whose token ends r's path.
func (e *Engine) SendReceipt(w http.ResponseWriter, r *http.Request) {
	p, stage := e.Policy.Load(), e.Journal.Load()
	refusal := respond.Refusal{Status: http.StatusNotFound, Message: notFoundMessage}
	if stage != nil {
		problem := stage.Receipt(w, p.ReceiptPath, path.Base(r.URL.Path))
		refusal.Status, refusal.Message = problem.Status, problem.Message
	}
	if refusal.Status == http.StatusServiceUnavailable {
		refusal.RetryAfter = time.Second
	}
	if refusal.Status != 0 {
		p.Pages.Send(w, r, refusal)
	}
}
