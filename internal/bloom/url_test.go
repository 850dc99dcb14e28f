package bloom

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/snowshed/snowshed/internal/redistest"
)

func collect(ctx context.Context, address string) (ids []string, err error) {
	for id, err := range FromURL(address)(ctx) {
		if err != nil {
			return ids, err
		}
		ids = append(ids, id)
	}
	return ids, nil
}

func TestFromURL(t *testing.T) {
	const ok = "HTTP/1.1 200 OK\r\n"
	for name, c := range map[string]struct {
		response string
		want     []string // nil: an error
	}{
		"lines":          {ok + "Content-Length: 14\r\n\r\n\ufeff1\r\n\r\na b\n22", []string{"1", "a b", "22"}},
		"padded":         {ok + "Content-Length: 4\r\n\r\n 7 \n", []string{" 7 "}},
		"chunked":        {ok + "Transfer-Encoding: chunked\r\n\r\n2\r\n1\n\r\n0\r\n\r\n", []string{"1"}},
		"empty":          {ok + "Content-Length: 0\r\n\r\n", []string{}},
		"short":          {ok + "Content-Length: 9\r\n\r\n1\n2", nil},
		"unfinished":     {ok + "Transfer-Encoding: chunked\r\n\r\n2\r\n1\n\r\n", nil},
		"no framing":     {ok + "\r\n1\n2\n", nil},
		"page":           {ok + "Content-Type: text/html; charset=utf-8\r\nContent-Length: 1\r\n\r\n1", nil},
		"fallback":       {ok + "Snowshed-Degraded: breaker\r\nContent-Length: 1\r\n\r\n1", nil},
		"UTF-16":         {ok + "Content-Length: 6\r\n\r\n\xff\xfe1\x00\n\x00", nil},
		"a line too big": {ok + "Content-Length: 70000\r\n\r\n" + strings.Repeat("x", 70000), nil},
		"part":           {"HTTP/1.1 206 Partial Content\r\nContent-Length: 1\r\n\r\n1", nil},
		"redirect":       {"HTTP/1.1 302 Found\r\nLocation: /login\r\nContent-Length: 0\r\n\r\n", nil},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
				_, _ = io.WriteString(conn, c.response)
				_ = conn.Close()
			}
		}))
		got, err := collect(t.Context(), server.URL)
		server.Close()
		if (err != nil) != (c.want == nil) || err == nil && !slices.Equal(got, c.want) {
			t.Errorf("%s: %q, %v", name, got, err)
		}
	}
}

func TestFromURLKeepsItsQueryOutOfErrors(t *testing.T) {
	_, err := collect(t.Context(), "http://"+redistest.FreeAddr(t)+"/ids?token=secret")
	if err == nil || strings.Contains(err.Error(), "secret") {
		t.Errorf("error: %v", err)
	}
}

func TestASlowListGoesOnAndAStalledOneEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		go func() {
			_, _ = http.ReadRequest(bufio.NewReader(far))
			_, _ = io.WriteString(far, "HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n")
			for range 5 {
				time.Sleep(stallLimit / 2)
				_, _ = io.WriteString(far, "1\n")
			}
		}()
		transport := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return near, nil }}
		count := 0
		err := fetch(t.Context(), transport, "http://127.0.0.1/", func(string) bool { count++; return true })
		if count != 5 || !errors.Is(err, errStalled) {
			t.Errorf("%d ids, then %v", count, err)
		}
	})
}
