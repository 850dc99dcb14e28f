// Command plainproxy is net/http's reverse proxy with nothing added, and so the
// most that `snowshed serve` could reach. It takes the same arguments, and reads
// only the address to listen on and the URL of the backend "db".
package main

import (
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"runtime/debug"
	"sync"

	"github.com/snowshed/snowshed/gateway"
)

func main() {
	cfg, err := gateway.LoadConfig(os.Args[len(os.Args)-1])
	if err != nil {
		log.Fatal(err)
	}
	origin, err := url.Parse(cfg.Backends["db"].URL)
	if err != nil {
		log.Fatal(err)
	}
	debug.SetGCPercent(400) // a heap of 16 MB, as the binary keeps
	proxy := httputil.NewSingleHostReverseProxy(origin)
	proxy.Transport, proxy.BufferPool = &http.Transport{MaxIdleConnsPerHost: 1024, DisableCompression: true}, &buffers{}
	log.Fatal(http.ListenAndServe(cfg.Listen, proxy))
}

type buffer = [32 << 10]byte

type buffers struct{ pool sync.Pool }

func (b *buffers) Put(used []byte) { b.pool.Put((*buffer)(used)) }

func (b *buffers) Get() []byte {
	if spare, ok := b.pool.Get().(*buffer); ok {
		return spare[:]
	}
	return new(buffer)[:]
}
