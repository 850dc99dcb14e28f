package httpguard_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/snowshed/snowshed/gateway"
)

func TestOnlyBrokenHostsRest(t *testing.T) {
	for _, broken := range []int{1, 20} {
		reached := 0
		r := newRig(t, transport(func(req *http.Request) (*http.Response, error) {
			if strings.HasPrefix(req.URL.Host, "broken") {
				reached++
				return &http.Response{StatusCode: http.StatusBadGateway}, nil
			}
			return &http.Response{StatusCode: http.StatusOK}, nil
		}))
		for i := range 300 { // more hosts than have a breaker
			for j := range 9 {
				_, _ = r.get(t.Context(), fmt.Sprintf("http://broken%d.test/", (i*9+j)%broken))
			}
			_, err := r.get(t.Context(), fmt.Sprintf("http://sound%d.test/", i))
			must(t, err)
		}
		pay := r.gw.Status().Backends[1]
		if reached > 5*broken || pay.Breaker != "closed" || len(pay.Resting) != broken {
			t.Errorf("%d calls reached %d broken hosts; the breaker is %s, and %q rest", reached, broken, pay.Breaker, pay.Resting)
		}
	}
}

func TestTheOnlyHostIsTheBackend(t *testing.T) {
	r := newRig(t, answering(http.StatusBadGateway, nil))
	for range 4 {
		_, _ = r.get(t.Context(), service)
	}
	if _, _, err := r.gw.Acquire(t.Context(), "pay"); !errors.Is(err, gateway.ErrBusy) || r.gw.Status().Backends[1].Breaker != "open" {
		t.Errorf("Acquire: %v, want the refusal of an open breaker", err)
	}
}

func TestTheCallersMistakesAreNoFailures(t *testing.T) {
	r := newRig(t, transport(func(req *http.Request) (*http.Response, error) {
		_, err := io.ReadAll(req.Body)
		return nil, err
	}))
	if _, err := r.client.Post(service, "text/plain", iotest.ErrReader(io.ErrUnexpectedEOF)); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Error(err)
	}
	r.expect("pay", 0, 0)

	r = newRig(t, &http.Transport{})
	if _, err := r.get(t.Context(), "gopher://pay.test/"); err == nil {
		t.Error("an unknown scheme was accepted")
	}
	r.expect("pay", 0, 0)
}
