package redistest

import (
	"bytes"
	"context"
	"math"
	"net"
	"sync"
	"testing"
	"time"
)

// Proxy is one client's own way to a server, with a network that can fail.
type Proxy struct {
	t    testing.TB
	addr string

	faults   sync.Mutex // orders Cut and Mend, and guards the fields below
	listener net.Listener
	hangUp   context.CancelFunc
	running  sync.WaitGroup

	mu       sync.Mutex // guards what the connections read
	upstream string
	delay    time.Duration
	perByte  float64       // nanoseconds
	busyTill time.Time     // when the replies so far will have passed a throttled link
	resume   chan struct{} // non-nil while hung
}

// NewProxy forwards connections to upstream, a host:port.
func NewProxy(t testing.TB, upstream string) *Proxy {
	t.Helper()
	p := &Proxy{t: t, addr: FreeAddr(t), upstream: upstream}
	p.Mend()
	t.Cleanup(p.Cut)
	return p
}

// Addr returns the host:port to connect to.
func (p *Proxy) Addr() string { return p.addr }

// Cut drops every connection, with whatever is in transit, and refuses new ones.
func (p *Proxy) Cut() {
	p.faults.Lock()
	defer p.faults.Unlock()
	if p.listener == nil {
		return
	}
	_ = closeListener(p.listener)
	p.hangUp()
	p.running.Wait()
	p.listener = nil
}

// Hang accepts connections and holds back all data until Mend.
func (p *Proxy) Hang() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.resume == nil {
		p.resume = make(chan struct{})
	}
}

// Slow delivers each reply d late. Commands still reach the server at once.
func (p *Proxy) Slow(d time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.delay = d
}

// Throttle lets the replies on all connections share a link of that many bytes a second.
func (p *Proxy) Throttle(bytesPerSecond float64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.perByte = float64(time.Second) / bytesPerSecond
}

// takeTurn returns when n more bytes will have passed the link, or zero if it is not throttled.
func (p *Proxy) takeTurn(n int) time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.perByte == 0 {
		return time.Time{}
	}
	if now := time.Now(); p.busyTill.Before(now) {
		p.busyTill = now
	}
	p.busyTill = p.busyTill.Add(time.Duration(p.perByte * float64(n)))
	return p.busyTill
}

// Mend ends Cut, Hang, Slow and Throttle.
func (p *Proxy) Mend() {
	p.Slow(0)
	p.Throttle(math.Inf(1))
	p.release()

	p.faults.Lock()
	defer p.faults.Unlock()
	if p.listener != nil {
		return
	}
	var listener net.Listener
	var err error
	if !poll(func() bool { listener, err = net.Listen("tcp", p.addr); return err == nil }) { // a child may still hold the old socket
		p.t.Errorf("proxy: %v", err)
		return
	}
	ctx, hangUp := context.WithCancel(context.Background())
	p.listener, p.hangUp = listener, hangUp
	p.running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.running.Go(func() { p.serve(ctx, client) })
		}
	})
}

func (p *Proxy) release() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.resume != nil {
		close(p.resume)
		p.resume = nil
	}
}

func (p *Proxy) redirect(upstream string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.upstream = upstream
}

func (p *Proxy) state() (upstream string, delay time.Duration, resume <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.upstream, p.delay, p.resume
}

func (p *Proxy) serve(ctx context.Context, client net.Conn) {
	defer func() { _ = client.Close() }()
	upstream, _, _ := p.state()
	server, err := new(net.Dialer).DialContext(ctx, "tcp", upstream)
	if err != nil {
		return
	}
	defer func() { _ = server.Close() }()

	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	p.running.Go(func() {
		p.forward(ctx, server, client, false)
		// Half a close, so that the server still runs what a departed client sent.
		_ = server.(*net.TCPConn).CloseWrite()
	})
	p.running.Go(func() {
		p.forward(ctx, client, server, true)
		hangUp()
	})
	<-ctx.Done()
}

type packet struct {
	data []byte
	due  time.Time
}

// forward reads ahead of its writes, so that a delay adds latency without
// taking away throughput.
func (p *Proxy) forward(ctx context.Context, to, from net.Conn, replies bool) {
	inTransit := make(chan packet, 64)
	p.running.Go(func() {
		defer close(inTransit)
		buf := make([]byte, 16<<10)
		for {
			n, err := from.Read(buf)
			if err != nil {
				return
			}
			next := packet{data: bytes.Clone(buf[:n])}
			if _, delay, _ := p.state(); replies && delay > 0 {
				next.due = time.Now().Add(delay)
			}
			select {
			case inTransit <- next:
			case <-ctx.Done():
				return
			}
		}
	})
	for next := range inTransit {
		if !p.await(ctx, next.due) || replies && !p.await(ctx, p.takeTurn(len(next.data))) {
			return
		}
		if _, err := to.Write(next.data); err != nil {
			return
		}
	}
}

// await reports whether a packet may go on, once it is due and nothing hangs.
func (p *Proxy) await(ctx context.Context, due time.Time) bool {
	if !due.IsZero() {
		select {
		case <-time.After(time.Until(due)):
		case <-ctx.Done():
		}
	}
	if _, _, resume := p.state(); resume != nil {
		select {
		case <-resume:
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}
