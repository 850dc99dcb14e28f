package gateway

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/charge"
	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/internal/blocks"
)

const topClientsShown = 10

// TopClients are this instance's heaviest clients of the last 30 to 60 seconds,
// heaviest first. In a flood of clients a figure can be too low, and above 4,000
// requests a second it is estimated from a sample.
type TopClients struct {
	// Requests are those who send most.
	Requests []TopClient `json:"requests"`
	// Refused are those whom limits, blocks, and the backends' queues and rates turn away most.
	Refused []TopClient `json:"refused"`
	// WouldRefuse are the same for routes in shadow, which refuse nobody.
	WouldRefuse []TopClient `json:"would_refuse,omitempty"`
	// BackendTime are those whose calls take most of a backend's time.
	BackendTime []TopClient `json:"backend_time"`
}

// TopClient is one client in a list of TopClients.
type TopClient struct {
	// Client is its name, which Block takes: ip:ADDRESS, identity:ID, or key: and the digest of a credential.
	Client   string        `json:"client"`
	Requests int64         `json:"requests,omitempty"`
	Limit    string        `json:"limit,omitempty"`
	Backend  string        `json:"backend,omitempty"`
	Time     time.Duration `json:"time_ns,omitempty"`
}

func (g *Gateway) topClients() TopClients {
	top := TopClients{Requests: []TopClient{}, Refused: []TopClient{}, BackendTime: []TopClient{}}
	requests, refused, wouldRefuse, backendTime := g.engine.Top.Lists(topClientsShown)
	for _, c := range requests {
		top.Requests = append(top.Requests, TopClient{Client: c.Name, Requests: c.Weight})
	}
	for _, c := range refused {
		top.Refused = append(top.Refused, TopClient{Client: c.Name, Requests: c.Weight})
	}
	for _, c := range wouldRefuse {
		top.WouldRefuse = append(top.WouldRefuse, TopClient{Client: c.Name, Requests: c.Weight, Limit: c.Scope})
	}
	for _, c := range backendTime {
		top.BackendTime = append(top.BackendTime, TopClient{Client: c.Name, Backend: c.Scope, Time: time.Duration(c.Weight)})
	}
	return top
}

// Block is a client that gets 403 on every enforced route.
type Block struct {
	// Client is its name, as in TopClient.
	Client string    `json:"client"`
	Until  time.Time `json:"until"`
}

// Block shuts a client out for up to 366 days, on this instance at once and on
// the fleet within a second. The client is ip:ADDRESS, identity:ID, or key: and
// the value or the digest of a credential or a limit's key. fleetWide is false if Redis is away;
// the others then follow when it is back.
func (g *Gateway) Block(ctx context.Context, name string, d time.Duration) (fleetWide bool, err error) {
	kind, key, err := g.clientNamed(name)
	if err != nil {
		return false, err
	}
	return g.reached(g.blocks.Block(ctx, blocks.Block{Kind: kind, Key: key, For: d}))
}

// Unblock ends a client's block, if it has one, in the way that Block began it.
func (g *Gateway) Unblock(ctx context.Context, name string) (fleetWide bool, err error) {
	kind, key, err := g.clientNamed(name)
	if err != nil {
		return false, err
	}
	return g.reached(g.blocks.Unblock(ctx, kind, key), nil)
}

// Blocks returns the blocks in force. It makes no call to Redis.
func (g *Gateway) Blocks() []Block {
	var all []Block
	for _, b := range g.blocks.All() {
		all = append(all, Block{Client: b.Kind + ":" + b.Key, Until: time.Now().Add(b.For)})
	}
	return all
}

// Ban is a client that one limit refuses outright. LiftBan ends it.
type Ban struct {
	// Client is its name, as in TopClient.
	Client string `json:"client"`
	// Limit is the limit's name, as in RouteStatus.Limits.
	Limit string    `json:"limit"`
	Until time.Time `json:"until"`
	// Shadow says that the limit's route is in shadow, so the client is served all the same.
	Shadow bool `json:"shadow,omitempty"`
}

// Bans returns the n bans of the fleet that end last, latest first, and how
// many are in force. It makes no call to Redis.
func (g *Gateway) Bans(n int) (bans []Ban, total int) {
	found, total := g.engine.Limiter.Bans(n)
	for _, b := range found {
		limit, shadow := strings.CutSuffix(b.Limit, string(charge.Trial))
		bans = append(bans, Ban{Client: b.Client, Limit: limit, Until: time.Now().Add(b.For), Shadow: shadow})
	}
	return bans, total
}

// LiftBan ends a ban that Bans lists, and gives the client the whole limit back
// at its next request. fleetWide is as for Block.
func (g *Gateway) LiftBan(ctx context.Context, limit, name string) (fleetWide bool, err error) {
	kind, key, err := g.clientNamed(name)
	if err != nil {
		return false, err
	}
	return g.reached(g.engine.Limiter.LiftBan(ctx, kind+":"+key, limit, limit+string(charge.Trial)))
}

func (g *Gateway) clientNamed(name string) (kind, key string, err error) {
	if g.closed.Load() {
		return "", "", ErrShutdown
	}
	if kind, key, err = client.ParseName(name); err != nil {
		err = fmt.Errorf("gateway: %w", err)
	}
	return kind, key, err
}
