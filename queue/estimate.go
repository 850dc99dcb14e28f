package queue

import (
	"math"
	"time"
)

// average is the mean of the first values, and then a moving average.
type average struct{ value, count float64 }

// add takes in x. About the last span values count.
func (a *average) add(x, span float64) { a.addMany(x, 1, span) }

// addMany takes in x as if it came n times.
func (a *average) addMany(x, n, span float64) {
	a.count = min(a.count+n, max(span, n))
	a.value += (x - a.value) * n / a.count
}

// sample sums up some values.
type sample struct{ n, sum, squares float64 }

func (s *sample) add(x float64) {
	s.n++
	s.sum += x
	s.squares += x * x
}

func (s *sample) merge(other sample) {
	s.n, s.sum, s.squares = s.n+other.n, s.sum+other.sum, s.squares+other.squares
}

func (s *sample) mean() float64     { return s.sum / s.n }
func (s *sample) variance() float64 { return (s.squares - s.sum*s.mean()) / (s.n - 1) }

// estimate is a value and the variance of its error.
type estimate struct{ value, variance float64 }

// doubt is the standard error.
func (e estimate) doubt() float64 { return math.Sqrt(e.variance) }

func (e estimate) minus(other estimate) estimate {
	return estimate{e.value - other.value, e.variance + other.variance}
}

// blend takes in a measurement, as a Kalman filter does.
func (e *estimate) blend(m estimate) {
	gain := e.variance / (e.variance + m.variance)
	e.value += gain * (m.value - e.value)
	e.variance *= 1 - gain
}

// expect widens e if m is too far from it to be noise, so that blend follows m.
func (e *estimate) expect(m estimate) {
	gap := m.minus(*e)
	e.variance += max(gap.value*gap.value-9*gap.variance, 0)
}

func duration(seconds float64) time.Duration {
	return time.Duration(min(seconds, 1e9) * float64(time.Second))
}
