package bloom

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"iter"
	"math"
	"math/bits"
	"math/rand/v2"
)

const (
	// maxChunkBytes leaves room for Redis's header in a 64 KiB allocation, and
	// uploads well within a call's timeout.
	maxChunkBytes = 65000
	minChunkBytes = 64
	maxChunks     = 1 << 15 // 2 GB
	maxProbes     = 32
	layoutFormat  = "v2-%x-%d-%d-%d"
)

// digest stands for an id's key. It is a cryptographic hash so that nobody can
// craft ids that pass as an existing one.
type digest uint64

func digestOf(key string) digest {
	sum := sha256.Sum256([]byte(key))
	return digest(binary.BigEndian.Uint64(sum[:]))
}

// layout identifies one generation of the filter and says where it keeps an
// id. It travels with the generation, so instances whose settings differ still
// read and write the same bits. The zero layout means no generation.
type layout struct {
	seed                       uint64
	chunks, chunkBytes, probes int
}

// sized returns the smallest layout for the capacity, without a seed.
func sized(capacity int, falsePositives float64) (layout, error) {
	probes := min(max(math.Round(-math.Log2(falsePositives)), 1), maxProbes)
	bytes := math.Ceil(-probes * float64(capacity) / math.Log1p(-math.Pow(falsePositives, 1/probes)) / 8)
	chunks := math.Ceil(bytes / maxChunkBytes)
	if chunks > maxChunks {
		return layout{}, fmt.Errorf("a capacity of %d at %g false positives needs %.1f GB, and the limit is 2 GB",
			capacity, falsePositives, bytes/1e9)
	}
	return layout{chunks: int(chunks), chunkBytes: max(int(math.Ceil(bytes/chunks)), minChunkBytes), probes: int(probes)}, nil
}

// CheckSize returns the error for which New would refuse a filter as too large.
func CheckSize(capacity int, falsePositives float64) error {
	_, err := sized(capacity, falsePositives)
	return err
}

// reseeded returns a new generation of the same size, which errs on other ids.
func (l layout) reseeded() layout {
	l.seed = rand.Uint64()
	return l
}

func (l layout) exists() bool { return l.chunks > 0 }

func (l layout) bytes() int { return l.chunks * l.chunkBytes }

func (l layout) String() string {
	if !l.exists() {
		return ""
	}
	return fmt.Sprintf(layoutFormat, l.seed, l.chunks, l.chunkBytes, l.probes)
}

// parseLayout returns the zero layout for text that it cannot use.
func parseLayout(text string) (l layout) {
	_, err := fmt.Sscanf(text, layoutFormat, &l.seed, &l.chunks, &l.chunkBytes, &l.probes)
	if err != nil || min(l.chunks, l.chunkBytes, l.probes) < 1 ||
		l.chunks > maxChunks || l.chunkBytes > maxChunkBytes || l.probes > maxProbes {
		return layout{}
	}
	return l
}

// chunkOf returns the one chunk that holds all of an id's bits.
func (l layout) chunkOf(d digest) int { return l.draw(d, 0, l.chunks) }

// bitsOf yields the offsets of an id's bits within its chunk.
func (l layout) bitsOf(d digest) iter.Seq[int] {
	return func(yield func(int) bool) {
		for probe := 1; probe <= l.probes; probe++ {
			if !yield(l.draw(d, probe, 8*l.chunkBytes)) {
				return
			}
		}
	}
}

// draw returns the id's nth number below limit, by SplitMix64. It is part of
// the stored format: a change needs a new version in layoutFormat.
func (l layout) draw(d digest, n, limit int) int {
	x := (uint64(d) ^ l.seed) + uint64(n+1)*0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	below, _ := bits.Mul64(x^x>>31, uint64(limit))
	return int(below)
}

// bitmap is a generation in memory, with bits in the order of Redis's SETBIT.
type bitmap struct {
	layout
	data []byte
}

func newBitmap(l layout) *bitmap { return &bitmap{l, make([]byte, l.bytes())} }

func (b *bitmap) chunk(i int) []byte { return b.data[i*b.chunkBytes:][:b.chunkBytes] }

func (b *bitmap) add(d digest) {
	chunk := b.chunk(b.chunkOf(d))
	for bit := range b.bitsOf(d) {
		chunk[bit/8] |= 0x80 >> (bit % 8)
	}
}

func (b *bitmap) lacks(d digest) bool {
	chunk := b.chunk(b.chunkOf(d))
	for bit := range b.bitsOf(d) {
		if chunk[bit/8]&(0x80>>(bit%8)) == 0 {
			return true
		}
	}
	return false
}
