package room

import (
	"net/http"
	"net/netip"

	"github.com/snowshed/snowshed/internal/httpx"
	"github.com/snowshed/snowshed/internal/pages"
	"github.com/snowshed/snowshed/internal/roomhttp"
)

// Middleware passes on the requests of visitors who have been let in. The others get a 503 with
// their place in the line: a page that returns by itself, or JSON. The token travels in a cookie,
// which next does not see. The address is the request's RemoteAddr, so behind a proxy
// mount it after middleware that sets that to the client's.
func (r *Room) Middleware(next http.Handler) http.Handler {
	texts, cookie := pages.Default(), roomhttp.CookiePrefix+r.line.name
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if httpx.IsPreflight(req) { // a browser sends those without cookies
			next.ServeHTTP(w, req)
			return
		}
		shown, rest := roomhttp.Split(req.Header["Cookie"], []string{cookie})
		d := r.Admit(req.Context(), roomhttp.Value(shown, cookie), addressOf(req))
		roomhttp.SetToken(w.Header(), req, cookie, d.Token, d.TokenLife)
		if !d.Admitted {
			texts.Send(w, req, roomhttp.Refuse(w.Header(), req, pages.Page{RetryAfter: d.RetryAfter, Ahead: d.Ahead, Wait: d.Wait}, d.Crowded, d.Stopped))
			return
		}
		if shown != "" {
			req = req.Clone(req.Context())
			roomhttp.SetCookies(req.Header, rest)
		}
		next.ServeHTTP(w, req)
	})
}

// addressOf takes a whole IPv6 /64 for one address, since one subscriber usually has that.
func addressOf(r *http.Request) string {
	addr, err := netip.ParseAddr(r.RemoteAddr)
	if err != nil {
		withPort, _ := netip.ParseAddrPort(r.RemoteAddr)
		addr = withPort.Addr()
	}
	if addr = addr.Unmap(); addr.Is6() {
		return netip.PrefixFrom(addr, 64).Masked().String()
	}
	return addr.String() // all that cannot be read share one text
}
