package httpcache

import (
	"net/http"
	"reflect"
	"strings"
	"testing"
	"time"
)

func TestStoredHeadFormat(t *testing.T) {
	zeros := strings.Repeat("\x00", 16)
	h := decodeHead([]byte("\xf2" + zeros[:7] + "\x03" + zeros[:7] + "\x05" + zeros + "\x01\x00" +
		"\x01\x94\x02\x00\x00\x00\x00\x3b\x9a\xca\x00" + zeros + "\x03X-A\x02\x011\x0222"))
	if h == nil || h.madeUnder != (madeUnder{Revision: 3, QueryRules: 5, Compressible: true}) ||
		h.status != 404 || h.basis != routeNegativeTTL || h.age != time.Second || !reflect.DeepEqual(h.header, http.Header{"X-A": {"1", "22"}}) {
		t.Errorf("read %+v", h)
	}
}

func FuzzStoredHead(f *testing.F) {
	good := encodeHead(200, http.Header{"Vary": {"A", "B"}}, http.Header{"A": {"1"}}, storage{}, madeUnder{}, 5)
	f.Add(good)
	f.Add(good[:len(good)-1])
	f.Add(append(good[:62:62], 0xff, 0xff, 0xff, 0xff, 0x0f))
	f.Fuzz(func(t *testing.T, data []byte) {
		if h := decodeHead(data); h != nil && (h.status < 200 || h.status > 999) {
			t.Errorf("status %d would make net/http panic", h.status)
		}
		values := []string{string(data), ""}
		if h := decodeHead(encodeHead(200, http.Header{"X-A": values}, nil, storage{}, madeUnder{}, 0)); h == nil || !reflect.DeepEqual(h.header["X-A"], values) {
			t.Errorf("%q came back as %+v", values, h)
		}
	})
}
