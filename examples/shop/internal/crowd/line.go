package crowd

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"strconv"
	"time"

	"github.com/snowshed/snowshed/internal/wait"
)

// Queue goes to the sale as a browser would: it keeps its cookies, and asks again when it is told to, until it is let in.
func (c *Crowd) Queue(ctx context.Context, customer int) {
	jar, _ := cookiejar.New(nil)                                                            // which cannot fail
	browser := &http.Client{Transport: c.client.Transport, Jar: jar, Timeout: 5 * Patience} // they have come to wait
	req, err := http.NewRequestWithContext(context.WithoutCancel(ctx), http.MethodGet, c.shopURL+"/sale", nil)
	if err != nil {
		return
	}
	req.Header.Set("X-Forwarded-For", address(customer%customers))
	for {
		res, err := browser.Do(req.Clone(req.Context()))
		if err != nil {
			return
		}
		_, _ = io.Copy(io.Discard, res.Body)
		_ = res.Body.Close()
		seconds, err := strconv.Atoi(res.Header.Get("Retry-After"))
		if err != nil {
			return
		}
		if !wait.Sleep(ctx, time.Duration(seconds)*time.Second) {
			return
		}
	}
}

func address(customer int) string { return fmt.Sprint("203.0.113.", customer+1) }
