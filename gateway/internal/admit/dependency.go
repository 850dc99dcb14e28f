package admit

import (
	"context"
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
	p.dependencies.open++
	if p.dependencies.open == 1 {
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
	d.open--
	if reason != "" {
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
	// A handler may do without a dependency, and then fail for a cause of its own.
	if res.Status == serverError && d.err != nil && !mayPassOn(res, d.err) {
		return ""
	}
	return d.reason
}

// mayPassOn reports whether cause can be why a handler failed. Handlers often
// keep only the text of an error, and those of net/http return none.
func mayPassOn(res Result, cause error) bool {
	return res.Err == nil || errors.Is(res.Err, cause) || strings.Contains(res.Err.Error(), cause.Error())
}

// guardedCallEnded hears of each guarded call that is made within p, which may be nil.
func (p *Permit) guardedCallEnded(res Result) {
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rejection = nil
	if res.Status == clientError && !errors.Is(res.Err, ErrNoVerdict) && !errors.Is(res.Err, context.Canceled) {
		p.rejection = res.Err
	}
}

// passesOnRejection reports whether a handler's 500 is only a database's "no"
// to this one request, such as to a buyer of what is sold out. If that counted,
// the route would rest, and every other buyer would be refused.
func (p *Permit) passesOnRejection(res Result) bool {
	if res.Status != serverError || p.route.cfg.Dependency || p.route.cfg.Backend.cfg.Failed != nil {
		return false
	}
	if kind := kindOf(res.Err); kind == notFound || kind == rejected {
		return true
	}
	p.mu.Lock()
	rejection := p.rejection
	p.mu.Unlock()
	return rejection != nil && mayPassOn(res, rejection)
}
