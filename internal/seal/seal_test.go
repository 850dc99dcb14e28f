package seal

import (
	"bytes"
	"errors"
	"slices"
	"testing"
)

func TestRotation(t *testing.T) {
	old, both, current := New("old"), New("new", "old"), New("new")
	sealed := old.Seal("label", []byte("hunter2"))
	if bytes.Contains(sealed, []byte("hunter2")) || bytes.Equal(sealed, old.Seal("label", []byte("hunter2"))) {
		t.Error("the sealed text gives its content away")
	}
	if plain, err := both.Open("label", sealed); string(plain) != "hunter2" {
		t.Errorf("with both secrets: %q, %v", plain, err)
	}
	if _, err := current.Open("label", sealed); !errors.Is(err, ErrUnknownSecret) || !slices.Contains(old.IDs(), IDOf(sealed)) {
		t.Errorf("without its secret: %v", err)
	}
	if _, err := current.Open("label", both.Seal("label", nil)); err != nil {
		t.Errorf("the first secret does not seal: %v", err)
	}
}

func TestAnyChangeIsNoticed(t *testing.T) {
	keys := New("secret")
	sealed := keys.Seal("label", []byte("text"))
	if _, err := keys.Open("other", sealed); !errors.Is(err, ErrDamaged) {
		t.Errorf("under another label: %v", err)
	}
	for i := range sealed {
		changed := slices.Clone(sealed)
		changed[i] ^= 1
		for _, damaged := range [][]byte{changed, sealed[:i]} {
			if _, err := keys.Open("label", damaged); err == nil {
				t.Errorf("damage at byte %d went unseen", i)
			}
		}
	}
}
