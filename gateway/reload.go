package gateway

import (
	"errors"
	"fmt"
	"reflect"
)

// Reload replaces the config in one step, or returns an error and changes
// nothing. Buckets, cached entries, waiters and breakers carry over where
// their own settings are the same, and requests under way finish under the old
// config. Redis, Memory and Changes cannot change, and Logger stays as it was.
//
// A config from LoadConfig or ParseConfig keeps the functions of the one in
// force, such as a KeyFunc, wherever it has none of its own.
func (g *Gateway) Reload(cfg Config) error {
	return g.ReloadFrom(func() (Config, error) { return cfg, nil })
}

// ReloadFrom is Reload with the config that load returns. An error of load counts as a failed reload too, in the status and the metrics.
func (g *Gateway) ReloadFrom(load func() (Config, error)) error {
	cfg, err := load()
	if err == nil {
		err = g.reload(cfg)
	}
	g.reloadFailed.Store(err != nil)
	return err
}

func (g *Gateway) reload(cfg Config) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed.Load() {
		return ErrShutdown
	}
	old := g.policy.Load()
	cfg, err := cfg.Effective()
	if err == nil && cfg.fromYAML {
		err = cfg.keepGoFields(old.cfg)
		_ = cfg.keepGoFields(g.setInGo) // for what one reload removed and another brings back; the first has been checked
	}
	if err == nil {
		cfg, err = cfg.resolved()
	}
	if err != nil {
		return err
	}
	problems := []error{
		unchanged("redis", old.cfg.Redis, cfg.Redis),
		unchanged("memory", old.cfg.Memory, cfg.Memory),
		unchanged("changes", old.cfg.Changes, cfg.Changes),
	}
	for _, a := range g.attached {
		if _, err := cfg.resolveRoute(a.cfg); err != nil && a.invalid == nil {
			problems = append(problems, a.wrap(err))
		}
	}
	if err := errors.Join(problems...); err != nil {
		return err
	}
	if err := g.apply(cfg, old); err != nil {
		return err
	}
	g.log.Info("config reloaded", "routes", len(cfg.Routes), "mode", cfg.Mode)
	return nil
}

func unchanged[T any](section string, old, next T) error {
	if reflect.DeepEqual(old, next) {
		return nil
	}
	return fmt.Errorf("%s: cannot change in a reload; put it back, or restart", section)
}

// apply makes cfg the policy in force, taking over what it can from old.
func (g *Gateway) apply(cfg Config, old *policy) error {
	next := newPolicy(g, cfg)
	if err := next.build(old); err != nil {
		next.closeParts(old)
		return err
	}
	next.commit()
	if !cfg.fromYAML || old.run == nil {
		g.setInGo = cfg
	}
	g.policy.Store(next)
	g.engine.Policy.Store(next.run)
	close(next.live)
	g.applyToWrites(next)
	old.closeParts(next)
	return nil
}
