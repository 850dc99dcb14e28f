package queue

import "time"

// average is the mean of the first values, and then a moving average.
type average struct{ value, count float64 }

// add takes in x. About the last span values count.
func (a *average) add(x, span float64) {
	a.count = min(a.count+1, span)
	a.value += (x - a.value) / a.count
}

func duration(seconds float64) time.Duration {
	return time.Duration(min(seconds, 1e9) * float64(time.Second))
}
