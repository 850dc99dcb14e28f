package respond

import (
	"net/http"

	"github.com/snowshed/snowshed/internal/pages"
)

// Pages writes the gateway's own answers as its config says.
type Pages struct {
	Set *pages.Set
	// Render, if set, writes the status and the body of a refusal instead.
	Render func(w http.ResponseWriter, r *http.Request, p pages.Page, message string)
	CORS   *CORS
}

// Send writes the page.
func (p *Pages) Send(w http.ResponseWriter, r *http.Request, page pages.Page) {
	p.CORS.Allow(w.Header(), r)
	// A place in line and a stored write are no refusals, and a browser needs their pages to get any further.
	if p.Render == nil || page.InLine() || page.Kind == pages.Accepted || page.Kind == pages.Done {
		p.Set.Send(w, r, page)
		return
	}
	pages.SetHeaders(w.Header(), page.RetryAfter)
	p.Render(w, r, page, p.Set.Message(r, page))
}
