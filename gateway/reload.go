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
	for _, route := range g.attached {
		_, err := cfg.resolveRoute(route)
		problems = append(problems, route.inCode(err))
	}
	if err := errors.Join(problems...); err != nil {
		return err
	}
	if err := g.apply(cfg, old.Policy); err != nil {
		return err
	}
	if !cfg.fromYAML {
		g.setInGo = cfg
	}
	g.engine.Log.Info("config reloaded", "routes", len(cfg.Routes), "mode", cfg.Mode)
	return nil
}

func unchanged[T any](section string, old, next T) error {
	if reflect.DeepEqual(old, next) {
		return nil
	}
	return fmt.Errorf("%s: cannot change in a reload; put it back, or restart", section)
}
