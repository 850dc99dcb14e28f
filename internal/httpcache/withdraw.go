package httpcache

import "net/http"

// withdrawPrevious ends the older copies everywhere, if the response says that they may no longer be shown.
func (c *capture) withdrawPrevious() {
	f := c.fill
	// Some routers answer 404 to every HEAD.
	previous, policy := f.load.Previous, &f.route.policy
	if previous == nil || f.r.Method == http.MethodHead || !f.withdraws(headOf(previous), c.status, c.own) {
		return
	}
	if c.status == http.StatusUnauthorized && (f.owner == "" || policy.Public) && f.route.credentialIn(f.r, f.fields) != "" {
		return // one client's credentials are bad, and the copy is everyone's
	}
	f.load.Withdraw(f.ctx, f.keyFor(true).text) // or a warm-up's copy would take the place of this one
}

// isAboutTheURL tells an answer about the URL from one about this request.
func isAboutTheURL(status int) bool {
	if status == http.StatusNotModified {
		return false
	}
	return status < http.StatusBadRequest || status == http.StatusNotFound || status == http.StatusGone
}

// withdraws reports whether a response says that its URL's previous copy may no longer be shown.
func (v *lookup) withdraws(previous *head, status int, h http.Header) bool {
	if previous.Status >= http.StatusBadRequest || len(h[degradedHeader]) > 0 { // the fallback of a gateway further in
		return false
	}
	switch status {
	case http.StatusUnauthorized, http.StatusPaymentRequired, http.StatusForbidden,
		http.StatusNotFound, http.StatusGone, http.StatusUnavailableForLegalReasons:
		return true
	case http.StatusMovedPermanently, http.StatusFound, http.StatusSeeOther, http.StatusTemporaryRedirect, http.StatusPermanentRedirect:
		return previous.Status < http.StatusMultipleChoices && !previous.AnySite // it may be right for another site
	}
	d, _ := v.obeyed(h)
	return status < http.StatusBadRequest && (d.Private || d.NoStore)
}
