package gateway_test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
)

func TestTimeouts(t *testing.T) { runScenarios(t, timeoutScenarios) }

func writeMuch(w http.ResponseWriter, _ *http.Request) {
	const size = 2 << 20
	w.Header().Set("Content-Length", fmt.Sprint(size))
	_, _ = w.Write(make([]byte, size))
}

// answersOthers keeps quick calls going, one a second.
func (s *site) answersOthers(seconds int) {
	for range seconds {
		s.do("/a").is(200)
		time.Sleep(time.Second)
	}
}

var timeoutScenarios = []scenario{{
	name: "by default a long poll goes on while the backend answers others", config: behind(`breaker: {}`),
	run: func(s *site) {
		poll, endless := s.start("/a", "Take: 45s"), s.start("/a", "Take: 1h")
		write, page := s.start("POST /a", "Take: 1h"), s.start("/cached", "Take: 1h")
		s.answersOthers(62)
		poll.wait().is(200).after(45 * time.Second)
		endless.wait().busy("timeout").after(time.Minute)
		write.wait().is(503).after(10 * time.Second)
		page.wait().busy("timeout").after(10 * time.Second)
		equal(s, "failures", s.backend().Failures, 3)

		s.do("/a", "Take: 45s").busy("timeout").after(10 * time.Second)
	},
}, {
	name: "a timeout that was set is kept", config: behind(`timeout: 10s`),
	run: func(s *site) {
		poll := s.start("/a", "Take: 45s")
		s.answersOthers(11)
		poll.wait().busy("timeout").after(10 * time.Second)
	},
}, {
	name: "the backend's, the route's, and an outer one", config: behind(`timeout: 1s`),
	run: func(s *site) {
		s.do("/a", "Take: 1h").busy("timeout").after(time.Second).has("Call", "")
		s.outcome("busy timeout 503")
		s.do("/patient", "Take: 2s").is(200)
		s.do("/a", "Take: 1h", "Deadline: 300ms").busy("timeout").after(300 * time.Millisecond)
	},
}, {
	name: "it covers the body", config: behind(`timeout: 1s`),
	run: func(s *site) {
		s.do("/a", "Do: stall").after(time.Second).broken()
		s.outcome("failed 200")
		s.handle(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, "half, of no stated length")
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		})
		s.do("/a").broken()
		s.do("/cached").busy("timeout")
	},
}, {
	name: "a write's late success stands", config: behind(`timeout: 1s`), inProcess: true,
	run: func(s *site) {
		s.handle(func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(2 * time.Second)
			obey(w, r)
		})
		s.do("POST /a", "Do: 201").is(201).mentions("call 1")
		s.outcome("served 201")
		equal(s, "failures", s.backend().Failures, 1)
	},
}, {
	name: "a slow reader loses its slot, and is not the backend's fault", config: behind(touchy),
	run: func(s *site) {
		s.handle(writeMuch)
		for _, path := range []string{"/a", "/cached"} {
			conn := s.dial("GET " + path + " HTTP/1.1\r\nHost: shop.test\r\n\r\n")
			s.do("/a").busy("queue")
			time.Sleep(1001 * time.Millisecond)
			equal(s, "in flight", s.backend().InFlight, 0)
			conn.Close()
		}
		equal(s, "failures", s.backend().Failures, 0)
	},
}, {
	name: "so does a slow upload", config: behind(touchy),
	run: func(s *site) {
		s.handle(func(w http.ResponseWriter, r *http.Request) {
			if _, err := io.ReadAll(r.Body); err != nil {
				w.WriteHeader(http.StatusInternalServerError)
			}
		})
		conn := s.dial("POST /a HTTP/1.1\r\nHost: shop.test\r\nContent-Length: 100\r\n\r\nhalf")
		defer conn.Close()
		began := time.Now()
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		must(s.T, err)
		equal(s, "status", response.StatusCode, 503)
		equal(s, "time taken", time.Since(began), time.Second)
		equal(s, "failures", s.backend().Failures, 0)
	},
}, {
	name: "and one that the handler does not read", config: behind(touchy), inProcess: true,
	run: func(s *site) {
		for _, app := range []http.HandlerFunc{writeMuch, func(_ http.ResponseWriter, r *http.Request) { r.Body.Close() }} {
			s.handle(app)
			conn := s.dial("POST /a HTTP/1.1\r\nHost: shop.test\r\nContent-Length: 100000\r\n\r\nhalf")
			equal(s, "in flight", s.backend().InFlight, 1)
			time.Sleep(1001 * time.Millisecond)
			equal(s, "in flight", s.backend().InFlight, 0)
			conn.Close()
		}
		equal(s, "failures", s.backend().Failures, 0)
	},
}, {
	name: "an event stream gives back slot and timeout", config: behind(touchy),
	run: func(s *site) {
		streams := []pending{s.start("/a", "Do: stream", "Accept: text/event-stream"), s.start("/cached", "Do: stream")}
		s.do("/a").says("call 3")
		for _, stream := range streams {
			stream.wait().says(strings.Repeat("data: x\n\n", 3)).after(15 * time.Second)
		}
		s.outcome("served 200")
		equal(s, "failures", s.backend().Failures, 0)
	},
}, {
	name: "so does a WebSocket", config: behind(touchy),
	run: func(s *site) {
		s.handle(func(w http.ResponseWriter, r *http.Request) {
			conn, err := websocket.Accept(w, r, nil)
			if err != nil {
				return
			}
			defer conn.CloseNow() //nolint:errcheck // the client closes too
			if kind, message, err := conn.Read(r.Context()); err == nil {
				_ = conn.Write(r.Context(), kind, message)
			}
		})
		for _, path := range []string{"/a", "/cached"} {
			conn, _, err := websocket.Dial(s.Context(), "ws://shop.test"+path, &websocket.DialOptions{HTTPClient: &http.Client{Transport: s.transport}})
			must(s.T, err)
			s.do("/a").is(http.StatusUpgradeRequired)
			time.Sleep(time.Minute)
			must(s.T, conn.Write(s.Context(), websocket.MessageText, []byte("ping")))
			_, echoed, err := conn.Read(s.Context())
			must(s.T, err)
			equal(s, "echo", string(echoed), "ping")
			_ = conn.CloseNow()
			s.outcome("served 101")
		}
	},
}, {
	name: "asking for a stream does not lift it", config: behind(`timeout: 1s`),
	run: func(s *site) {
		s.do("/a", "Take: 1h", "Accept: text/event-stream").busy("timeout").after(time.Second)
		s.do("/a", "Take: 1h", "Upgrade: websocket", "Connection: upgrade").busy("timeout").after(time.Second)
	},
}, {
	name: "uploaded files are removed", config: behind(``), inProcess: true,
	run: func(s *site) {
		uploaded := make(chan string, 1)
		s.handle(func(_ http.ResponseWriter, r *http.Request) {
			equal(s, "parsing", r.ParseMultipartForm(0), nil)
			file, _, _ := r.FormFile("f")
			defer file.Close()
			uploaded <- file.(*os.File).Name()
		})
		r := newRequest(s.Context(), "POST /a", "Content-Type: multipart/form-data; boundary=b")
		r.Body = io.NopCloser(strings.NewReader("--b\r\nContent-Disposition: form-data; name=f; filename=f\r\n\r\ntext\r\n--b--\r\n"))
		response, err := s.transport.RoundTrip(r)
		must(s.T, err)
		response.Body.Close()
		s.outcome("served 200")
		equal(s, "the file was gone", os.IsNotExist(os.Remove(<-uploaded)), true)
	},
}}
