package redisinfo

import "strings"

// Free is how many more bytes the server can take. It means nothing without MaxMemory.
func (i Info) Free() int64 { return max(0, i.MaxMemory-i.UsedMemory) }

// EvictsAnyKey reports whether the server's policy spares no key.
func (i Info) EvictsAnyKey() bool { return strings.HasPrefix(i.Policy, "allkeys-") }

// Evicting reports whether the server makes room by evicting keys, whatever we
// do: its policy spares none, or others keep it full. Leaving room there is of no use.
func (i Info) Evicting() bool {
	return i.MaxMemory > 0 && (i.EvictsAnyKey() || strings.HasPrefix(i.Policy, "volatile-") && i.Evicted && i.Free() < i.MaxMemory/32)
}

// Short reports whether less than one part in n of the server's memory is free, and worth saving.
func (i Info) Short(n int64) bool { return i.Free() < i.MaxMemory/n && !i.Evicting() }
