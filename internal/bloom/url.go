package bloom

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"net/url"
	"strings"
	"time"
)

const stallLimit = 30 * time.Second

var errStalled = fmt.Errorf("the list of ids stalled for %v", stallLimit)

// FromURL lists ids from the body of a GET, one to a line. Blank lines, a byte
// order mark and carriage returns are ignored. Anything but a whole 200 is an
// error, since a filter built from part of the list would deny the rest.
func FromURL(address string) func(context.Context) iter.Seq2[string, error] {
	return func(ctx context.Context) iter.Seq2[string, error] {
		return func(yield func(string, error) bool) {
			transport := &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}
			if err := fetch(ctx, transport, address, func(id string) bool { return yield(id, nil) }); err != nil {
				yield("", withoutAddress(err))
			}
		}
	}
}

func fetch(ctx context.Context, transport http.RoundTripper, address string, yield func(string) bool) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(stallLimit, func() { cancel(errStalled) })
	defer watchdog.Stop()

	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	req.Header.Set("Accept", "text/plain")
	req.Header.Set("Cache-Control", "no-cache")
	// A redirect may lead to a login page, which would read as a list.
	client := http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	if err := checkList(resp); err != nil {
		return err
	}

	body := &watchedReader{Reader: resp.Body, watchdog: watchdog}
	lines := bufio.NewScanner(body)
	for first := true; lines.Scan() && lines.Err() == nil; first = false {
		id := lines.Text()
		if first {
			id = strings.TrimPrefix(id, "\ufeff")
		}
		if strings.ContainsAny(id, "\x00\r") {
			return errors.New("the list of ids is not UTF-8 text with one id to a line")
		}
		if strings.TrimSpace(id) != "" && !yield(id) {
			return nil
		}
	}
	return lines.Err()
}

func checkList(resp *http.Response) error {
	kind, _, _ := strings.Cut(strings.ToLower(resp.Header.Get("Content-Type")), ";")
	switch {
	case resp.StatusCode != http.StatusOK:
		return fmt.Errorf("the list of ids answered %d, not 200", resp.StatusCode)
	case resp.Header.Get("Snowshed-Degraded") != "":
		return errors.New("the list of ids is a stale copy or a fallback")
	case kind == "text/html" || kind == "application/json":
		return fmt.Errorf("the list of ids is %s: send text/plain, one id to a line", kind)
	case resp.ContentLength < 0 && len(resp.TransferEncoding) == 0 && resp.ProtoMajor < 2 && !resp.Uncompressed:
		return errors.New("the list of ids could be cut off unnoticed: send Content-Length or chunked encoding")
	}
	return nil
}

// withoutAddress keeps a token in the URL's query out of the logs.
func withoutAddress(err error) error {
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return failed.Err
	}
	return err
}

// watchedReader puts the watchdog off for as long as bytes arrive.
type watchedReader struct {
	io.Reader
	watchdog *time.Timer
}

func (r *watchedReader) Read(p []byte) (int, error) {
	r.watchdog.Reset(stallLimit)
	return r.Reader.Read(p)
}
