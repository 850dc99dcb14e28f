package admit

import (
	"errors"
	"strings"
	"time"
)

// dependencies is what a call knows of the calls that it has made to other backends.
type dependencies struct {
	open  int
	since time.Time     // when open last rose from 0
	spent time.Duration // with any of them open, until since
	// reason and err are those of the latest one that was refused or failed.
	reason Reason
	err    error
	nested []nestedCall
}

func (d dependencies) total() time.Duration {
	if d.open > 0 {
		return d.spent + time.Since(d.since)
	}
	return d.spent
}

// dependent returns the call for which p is a dependency, or nil.
func (p *Permit) dependent() *Permit {
	if !p.route.cfg.Dependency || p.Borrowed() {
		return nil
	}
	return p.req.Within
}

func (p *Permit) dependencyBegan() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.dependencies == nil {
		p.dependencies = &dependencies{}
	}
	if p.dependencies.open++; p.dependencies.open == 1 {
		p.dependencies.since = time.Now()
	}
}

// dependencyEnded takes the reason for which it gave no answer, or "".
func (p *Permit) dependencyEnded(reason Reason, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	d := p.dependencies
	if d.open == 1 {
		d.spent = d.total()
	}
	if d.open--; reason != "" {
		d.reason, d.err = reason, err
	}
}

// DependencyFault returns the reason of the dependency that made the call fail, or "".
func (p *Permit) DependencyFault(res Result) Reason {
	return p.dependenciesSoFar().fault(res)
}

func (p *Permit) dependenciesSoFar() dependencies {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.dependencies == nil {
		return dependencies{}
	}
	return *p.dependencies
}

func (d dependencies) fault(res Result) Reason {
	if res.Status < serverError {
		return ""
	}
	if errors.Is(res.Err, ErrBusy) {
		if reason, ok := errors.AsType[Reason](res.Err); ok {
			return reason
		}
		return QueueFull
	}
	// A handler may do without a dependency, and then fail for a cause of its
	// own. Handlers often keep only the text of the error that they pass on.
	if res.Status == serverError && res.Err != nil && d.err != nil && !errors.Is(res.Err, d.err) && !strings.Contains(res.Err.Error(), d.err.Error()) {
		return ""
	}
	return d.reason
}
