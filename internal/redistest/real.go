package redistest

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"
)

// starting is held while a child process is started.
var starting sync.Mutex

// RealServer is a redis-server process that keeps no data on disk, unless it is Durable.
type RealServer struct {
	t      testing.TB
	binary string
	addr   string
	dir    string
	args   []string

	mu     sync.Mutex
	cmd    *exec.Cmd // nil while killed
	frozen bool
}

// Real starts redis-server with args, such as "--maxmemory", "2mb". Without one
// on the PATH it skips the test, or fails it if SNOWSHED_REQUIRE_REDIS is 1.
// SNOWSHED_REDIS_SERVER names another binary, such as a valkey-server.
func Real(t testing.TB, args ...string) *RealServer {
	t.Helper()
	return startReal(t, FreeAddr(t), "", args...)
}

// Durable starts a server with an append-only file, so Restart keeps its data.
func Durable(t testing.TB, args ...string) *RealServer {
	t.Helper()
	return Real(t, append([]string{"--appendonly", "yes", "--appendfsync", "no", "--repl-diskless-sync-delay", "0"}, args...)...)
}

// Replica starts a replica of master, and returns once it follows.
func Replica(t testing.TB, master *RealServer) *RealServer {
	t.Helper()
	replica := Real(t, "--repl-diskless-sync-delay", "0", "--replicaof", "127.0.0.1", portOf(master.Addr()))
	awaitReplication(t, replica, "master_link_status:up")
	awaitReplication(t, master, "state=online")
	return replica
}

func startReal(t testing.TB, addr, config string, args ...string) *RealServer {
	t.Helper()
	s := &RealServer{t: t, binary: binary(t), addr: addr, dir: t.TempDir()}
	configFile := filepath.Join(s.dir, "redis.conf")
	must(t, os.WriteFile(configFile, []byte(config), 0o600))
	s.args = append([]string{
		configFile, "--bind", "127.0.0.1", "--port", portOf(addr), "--dir", s.dir,
		"--save", "", "--logfile", s.logFile(),
	}, args...)
	t.Cleanup(s.Kill)
	must(t, s.start())
	return s
}

// Addr implements Server.
func (s *RealServer) Addr() string { return s.addr }

// Kill implements Server, with SIGKILL.
func (s *RealServer) Kill() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.kill()
}

// Restart implements Server.
func (s *RealServer) Restart() {
	s.Kill()
	_ = os.Remove(filepath.Join(s.dir, "dump.rdb")) // replication leaves a snapshot behind even with saving off
	s.RestartFromSnapshot()
}

// RestartFromSnapshot is Restart that loads what the last SAVE wrote.
func (s *RealServer) RestartFromSnapshot() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.kill()
	if err := s.start(); err != nil {
		s.t.Error(err)
	}
}

// Freeze implements Server, with SIGSTOP. Where there is none, it skips the test.
func (s *RealServer) Freeze() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cmd != nil && !s.frozen {
		suspend(s.t, s.cmd.Process)
		s.frozen = true
	}
}

// Thaw implements Server.
func (s *RealServer) Thaw() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.frozen {
		resume(s.t, s.cmd.Process)
		s.frozen = false
	}
}

func (s *RealServer) kill() {
	if s.cmd == nil {
		return
	}
	_ = s.cmd.Process.Kill()
	_ = s.cmd.Wait()
	s.cmd, s.frozen = nil, false
}

func (s *RealServer) start() error {
	cmd := exec.Command(s.binary, s.args...)
	dieWithParent(cmd)
	starting.Lock()
	err := cmd.Start()
	starting.Unlock()
	if err != nil {
		return err
	}
	s.cmd = cmd
	if !poll(s.answers) {
		log, _ := os.ReadFile(s.logFile())
		return fmt.Errorf("%v did not start:\n%s", cmd, log)
	}
	return nil
}

// answers takes any reaction for a sign of life, since the server may want TLS or a password.
func (s *RealServer) answers() bool {
	conn, err := net.DialTimeout("tcp", s.addr, time.Second)
	if err != nil {
		return false
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	_, _ = conn.Write([]byte("PING\r\n"))
	_, err = conn.Read(make([]byte, 1))
	return !errors.Is(err, os.ErrDeadlineExceeded)
}

func (s *RealServer) logFile() string { return filepath.Join(s.dir, "redis.log") }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
