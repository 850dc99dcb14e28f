package redisio

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"
)

// A Link holds go-redis's clients behind these interfaces. With their own types
// in its fields, every package that imports this one, however indirectly, would
// compile some 2,000 wrappers of their methods again, which takes seconds each time.

// node is one server. Two nodes are equal if they have the same client.
type node interface {
	addr() string
	pipe(timeout time.Duration) pipe
	subscribe(ctx context.Context, timeout time.Duration, channels []string) subscription
}

type subscription interface {
	Ping(ctx context.Context, payload ...string) error
	ReceiveTimeout(ctx context.Context, timeout time.Duration) (any, error)
	Close() error
}

type cluster interface {
	masterFor(ctx context.Context, key string) (node, error)
	// exec follows the redirections that a node's own pipe cannot.
	exec(ctx context.Context, cmds []redis.Cmder) error
	reloadSlots(ctx context.Context)
	close()
}

type nodeClient struct{ client *redis.Client }

func (n nodeClient) addr() string                    { return n.client.Options().Addr }
func (n nodeClient) pipe(timeout time.Duration) pipe { return newPipe(n.client, timeout) }

func (n nodeClient) subscribe(ctx context.Context, timeout time.Duration, channels []string) subscription {
	return n.client.WithTimeout(timeout).Subscribe(ctx, channels...)
}

type clusterClient struct{ client *redis.ClusterClient }

// impatientCopy connects to the same Cluster with short timeouts. A client
// reloads its slot map from one random node at a time, so with the caller's
// timeouts a hung master would hide its own failover for seconds.
func impatientCopy(cluster *redis.ClusterClient, patience time.Duration) *redis.ClusterClient {
	opt := *cluster.Options()
	opt.DialTimeout, opt.ReadTimeout, opt.WriteTimeout = patience, patience, patience
	opt.ContextTimeoutEnabled, opt.DialerRetries, opt.MaxRetries = true, 1, -1
	opt.ReadOnly, opt.RouteByLatency, opt.RouteRandomly = false, false, false
	copied := redis.NewClusterClient(&opt)
	copied.OnNewNode(func(node *redis.Client) { node.AddHook(wholeSlotMap{}) })
	return copied
}

func (c clusterClient) masterFor(ctx context.Context, key string) (node, error) {
	master, err := c.client.MasterForKey(ctx, key)
	return nodeClient{master}, err
}

func (c clusterClient) exec(ctx context.Context, cmds []redis.Cmder) error {
	queue := c.client.Pipeline()
	_ = queue.BatchProcess(ctx, cmds...) // only queues them
	_, err := queue.Exec(ctx)
	return err
}

func (c clusterClient) reloadSlots(ctx context.Context) { c.client.ReloadState(ctx) }
func (c clusterClient) close()                          { _ = c.client.Close() }
