package httpx

import "time"

// WholeSeconds rounds d up, for a header field that takes no fractions.
func WholeSeconds(d time.Duration) int64 { return int64((d + time.Second - 1) / time.Second) }
