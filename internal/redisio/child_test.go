package redisio_test

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/redistest"
)

const childRedis = "REDISLINK_CHILD_REDIS"

// startChild runs a gateway's link in a process of its own, and returns once that hears.
func startChild(t *testing.T, addr string) (*os.Process, *bufio.Scanner) {
	t.Helper()
	child := exec.Command(os.Args[0], "-test.run=^TestChild$")
	child.Env = append(os.Environ(), childRedis+"="+addr)
	out, err := child.StdoutPipe()
	must(t, err)
	must(t, child.Start())
	t.Cleanup(func() {
		_ = child.Process.Kill()
		_ = child.Wait()
	})
	lines := bufio.NewScanner(out)
	if lines.Scan(); lines.Text() != "ready" {
		t.Fatalf("the child says %q", lines.Text())
	}
	return child.Process, lines
}

// TestChild says whether its first look at the epoch after each pause finds a new one.
func TestChild(t *testing.T) {
	addr := os.Getenv(childRedis)
	if addr == "" {
		t.Skip("it runs only for startChild")
	}
	in := connect(t, redistest.Client(t, addr), redisio.Config{Timeout: brief, Gateway: true})
	looked, epoch := time.Now(), in.Epoch()
	fmt.Println("ready")
	for end := time.Now().Add(30 * time.Second); looked.Before(end); time.Sleep(ms) {
		now := time.Now()
		if in.EpochAt(now) != epoch && now.Sub(looked) > time.Second {
			fmt.Println("a new epoch")
		} else if now.Sub(looked) > time.Second {
			fmt.Println("the same epoch")
		} else if latest := in.EpochAt(now); time.Since(now) < time.Second {
			epoch = latest
		}
		looked = now
	}
}
