package store

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"hash/crc32"
	"reflect"
	"slices"
	"testing"
	"time"
)

func sample(body []byte) *Entry {
	return &Entry{
		Value: Value{Head: []byte("head"), Body: body, Life: Life{1, 2, 3, 4, 5}, Tags: []Tag{{0xbb}}},
		id:    "ABCDEFGHIJKLMNOP", tags: []Tag{{0xaa}, {0xbb}}, asOf: []stamp{6, 7},
	}
}

func sealed(data []byte) []byte {
	return binary.BigEndian.AppendUint32(slices.Clone(data), crc32.ChecksumIEEE(data))
}

// Instances of two releases share one Redis, so a change here needs a new version in redisKey.
func TestStoredFormat(t *testing.T) {
	golden, _ := hex.DecodeString("4142434445464748494a4b4c4d4e4f50" + "0000000000000009" +
		"0000000000000001" + "0000000000000002" + "0000000000000003" + "0000000000000004" + "0000000000000005" +
		"00000002" + "00000001" + "00000004" + "00" +
		"aa000000000000000000000000000000" + "0000000000000006" + "bb000000000000000000000000000000" + "0000000000000007" +
		"68656164" + "626f6479")
	want := sample([]byte("body"))
	if got := encode(want, time.UnixMicro(9)); !bytes.Equal(got, sealed(golden)) {
		t.Errorf("wrote %x", got)
	}
	if got, filled := decode(sealed(golden)); !reflect.DeepEqual(got, want) || filled.UnixMicro() != 9 {
		t.Errorf("read %+v, filled %v", got, filled)
	}
	if tag := NewTag(Named, "product:42"); hex.EncodeToString(tag[:]) != "7a0930b2a01f353e14c0eb48625eea86" {
		t.Errorf("the tag is %x", tag)
	}
}

func FuzzStoredEntry(f *testing.F) {
	for _, body := range [][]byte{nil, bytes.Repeat([]byte("ab"), compressFrom)} {
		data := encode(sample(body), time.UnixMicro(9))
		f.Add(data[:len(data)-crc32.Size])
		f.Add(data[:70])
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		decode(data)
		if e, _ := decode(sealed(data)); e != nil && (len(e.asOf) != len(e.tags) || len(e.Body) > MaxBody) {
			t.Errorf("read %+v", e)
		}
		if e, _ := decode(encode(sample(data), time.Time{})); e == nil || !bytes.Equal(e.Body, data) {
			t.Errorf("the body %q did not come back", data)
		}
	})
}
