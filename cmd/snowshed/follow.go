package main

import (
	"context"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"time"
)

// This file makes a transport follow its backend's name. Only a new connection
// looks the name up, and a busy one is never closed. So the name is looked up
// on the side, and the connections are replaced once it has lost an address that
// they go to. While it stays the same, or DNS is down, they are left alone.

const (
	lookupInterval = 15 * time.Second
	lookupTimeout  = 10 * time.Second
)

// dial notes where the connection goes.
func (t *transport) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := t.connect(ctx, network, address)
	if err != nil {
		return nil, err
	}
	if peer, err := netip.ParseAddrPort(conn.RemoteAddr().String()); err == nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.peers[plain(peer.Addr())] = true
	}
	return conn, nil
}

func plain(addr netip.Addr) netip.Addr { return addr.Unmap().WithZone("") }

// follow starts a lookup if one is due.
func (t *transport) follow(host string) {
	last, now := t.lookedUp.Load(), time.Since(t.started)
	if now-time.Duration(last) >= lookupInterval && t.lookedUp.CompareAndSwap(last, int64(now)) {
		go t.replaceIfMoved((&url.URL{Host: host}).Hostname())
	}
}

func (t *transport) replaceIfMoved(name string) {
	ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
	defer cancel()
	addrs, err := t.lookUp(ctx, "ip", name)
	if err != nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for peer := range t.peers {
		if !slices.ContainsFunc(addrs, func(a netip.Addr) bool { return plain(a) == peer }) {
			clear(t.peers)
			// Requests under way finish, and their connections close after them.
			t.current.Swap(t.current.Load().Clone()).CloseIdleConnections()
			return
		}
	}
}
