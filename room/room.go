package room

import (
	"cmp"
	"context"
	"errors"
	"math"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/snowshed/snowshed/internal/defaults"
	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/seal"
	"github.com/snowshed/snowshed/internal/wait"
	"github.com/snowshed/snowshed/redislink"
)

// Config describes a room. The instances of a fleet must agree on it.
type Config struct {
	// Name tells the room from others, in its cookie and in Redis. It has
	// up to 64 letters, digits, "-" and "_". Default "room".
	Name string
	// Rate is how many new visitors the whole fleet lets in each second. It is required.
	Rate float64
	// Burst is how many may walk into a quiet room at once. Default: Rate, rounded up.
	Burst int
	// Session is how long a pass lasts after its last use. Default 10m.
	Session time.Duration
	// PerAddress is about how many places in the line one address may hold. Default 50.
	PerAddress int
	// Secrets sign tickets and passes. The first signs and all are accepted.
	// One is required, and each has 32 bytes or more.
	Secrets []string
	// Link shares the line with the fleet. Default: none, and this instance is alone.
	Link *redislink.Link
	// Control steers the room while it runs. It is called for every visitor without
	// a pass, so it must be quick, and must not call the room. Default: none.
	Control func() Control
}

// Control is what outranks a Config for the moment. Passes hold whatever it says.
type Control struct {
	// Rate replaces the configured one, if it is above zero.
	Rate float64
	// Stopped lets nobody in. Newcomers join the line.
	Stopped bool
	// Paused makes a line stand still, but does not start one. It is for a backend that is down.
	Paused bool
}

const maxRate = 1e6 // which keeps a place's number exact for years

var validName = regexp.MustCompile(`^[-_A-Za-z0-9]{1,64}$`)

// Validate returns the mistake that New would refuse.
func (c Config) Validate() error {
	switch {
	case c.Name != "" && !validName.MatchString(c.Name):
		return errors.New(`room: Name is part of a cookie's, so it has up to 64 letters, digits, "-" and "_"`)
	case !(c.Rate > 0 && c.Rate <= maxRate):
		return errors.New("room: Rate must be above zero, and at most a million a second")
	case c.Burst < 0 || c.PerAddress < 0 || c.Session < 0:
		return errors.New("room: Burst, PerAddress and Session cannot be negative")
	case c.Session > maxLife:
		return errors.New("room: Session cannot be longer than 30 days")
	case len(c.Secrets) == 0 || slices.ContainsFunc(c.Secrets, func(s string) bool { return len(s) < seal.MinSecret }):
		return errors.New("room: Secrets needs one secret or more, each of at least 32 bytes")
	}
	return nil
}

// settings are a Config with its defaults.
type settings struct {
	Config
	signer signer
}

func newSettings(c Config) (*settings, error) {
	if err := c.Validate(); err != nil {
		return nil, err
	}
	c.Name, c.Burst = cmp.Or(c.Name, "room"), cmp.Or(c.Burst, int(math.Ceil(c.Rate)))
	c.Session, c.PerAddress = cmp.Or(c.Session, defaults.RoomSession), cmp.Or(c.PerAddress, defaults.RoomPerAddress)
	return &settings{Config: c, signer: newSigner(c.Name, c.Secrets)}, nil
}

// A Room is one instance's door to a waiting room. It is safe for concurrent use.
type Room struct {
	settings atomic.Pointer[settings]
	store    store // nil if this instance is alone

	line   *line
	shadow atomic.Pointer[shadow] // nil until Observe is called

	stop    context.CancelFunc
	ticking sync.WaitGroup
}

// New opens a room, which knows the fleet's line if Redis is healthy. It succeeds while Redis is down.
func New(cfg Config) (*Room, error) {
	if cfg.Link == nil {
		return open(cfg, nil)
	}
	return open(cfg, redisStore{(*redisio.Link)(cfg.Link)})
}

func open(cfg Config, shared store) (*Room, error) {
	s, err := newSettings(cfg)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	r := &Room{store: shared, stop: stop}
	r.settings.Store(s)
	r.line = newLine(s.Name, shared, r.terms)
	r.line.tick(ctx)
	r.ticking.Go(func() { r.run(ctx) })
	return r, nil
}

func (r *Room) run(ctx context.Context) {
	ticker := time.NewTicker(tickEvery)
	defer ticker.Stop()
	for wait.For(ctx, ticker.C) {
		r.line.tick(ctx)
		if s := r.shadow.Load(); s != nil {
			s.tick(ctx)
		}
	}
}

// terms are those in force now.
func (r *Room) terms() terms {
	s := r.settings.Load()
	t := terms{burst: float64(s.Burst), perAddress: float64(s.PerAddress), fleet: 1}
	if s.Control != nil {
		t.Control = s.Control()
	}
	if !(t.Rate > 0) {
		t.Rate = s.Rate
	}
	t.Rate = min(t.Rate, maxRate)
	if r.store != nil {
		t.fleet = float64(r.store.fleetSize())
	}
	return t
}

// Reconfigure replaces the config, and keeps the line. Name and Link cannot change.
func (r *Room) Reconfigure(cfg Config) error {
	s, err := newSettings(cfg)
	if err != nil {
		return err
	}
	if old := r.settings.Load(); s.Name != old.Name || s.Link != old.Link {
		return errors.New("room: Name and Link cannot change")
	}
	r.settings.Store(s)
	return nil
}

// Close stops the room's goroutine. Requests that are under way can still use the room.
func (r *Room) Close() {
	r.stop()
	r.ticking.Wait()
}

// Status is a line as one instance sees it.
type Status struct {
	// Waiting counts the places in the whole fleet's line, also those of people who have left.
	Waiting int `json:"waiting"`
	// Wait is how long a newcomer would wait. It is 0 if the line stands still.
	Wait time.Duration `json:"wait_ns"`
	// Rate is the one in force, in visitors a second.
	Rate float64 `json:"per_second"`
	// Stopped and Paused say why the line stands still.
	Stopped bool `json:"stopped"`
	Paused  bool `json:"paused"`
	// Estimated says that Redis is away, so that this instance guesses what the others see.
	Estimated bool `json:"estimated"`

	// Admitted counts the visitors that this instance has let in, Queued the tickets that it has
	// handed out, and Crowded the requests that it has refused because of their address.
	Admitted uint64 `json:"admitted"`
	Queued   uint64 `json:"queued"`
	Crowded  uint64 `json:"crowded"`

	// Shadow is the line of Observe, or nil if that has not been called.
	Shadow *Status `json:"shadow,omitempty"`
}

// Status makes no call to Redis.
func (r *Room) Status() Status {
	status := r.line.status()
	if s := r.shadow.Load(); s != nil {
		status.Shadow = new(s.status())
	}
	return status
}
