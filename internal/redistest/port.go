package redistest

import (
	"math/rand/v2"
	"net"
	"strconv"
	"testing"
)

// These ports, and the cluster bus ports above them, lie below the ephemeral
// range of Linux, macOS and Windows, so no outgoing connection takes one while
// its server is down.
const (
	firstPort = 12000
	portCount = 8000
	busOffset = 10000
)

// FreeAddr returns a loopback address on which nothing listens, and which no
// other test is given, in this process or another, until this test ends.
func FreeAddr(t testing.TB) string {
	t.Helper()
	for range 100 {
		port := firstPort + rand.IntN(portCount)
		// The UDP port of the same number is the lock: it is exclusive across
		// processes, and the system frees it however the holder ends.
		lock, err := net.ListenPacket("udp", loopback(port))
		if err != nil {
			continue
		}
		if canListen(port) && canListen(port+busOffset) {
			t.Cleanup(func() { _ = lock.Close() })
			return loopback(port)
		}
		_ = lock.Close()
	}
	t.Fatal("found no free port")
	return ""
}

// canListen starts no server meanwhile. A child process holds a copy of every
// socket until a moment after it has executed its program.
func canListen(port int) bool {
	starting.Lock()
	defer starting.Unlock()
	listener, err := net.Listen("tcp", loopback(port))
	return err == nil && listener.Close() == nil
}

// closeListener waits for a server that is being started, which holds a copy of the socket.
func closeListener(listener net.Listener) error {
	starting.Lock()
	defer starting.Unlock()
	return listener.Close()
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

func portOf(addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return port
}
