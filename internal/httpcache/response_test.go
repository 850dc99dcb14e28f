package httpcache

import (
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"
	"time"
)

func TestStoredHeadFormat(t *testing.T) {
	zeros := strings.Repeat("\x00", 16)
	h := decodeHead([]byte("\x01\x94\x02\x00\x00\x00\x00\x3b\x9a\xca\x00" + zeros[:7] + "\x03" + zeros[:7] + "\x05" +
		zeros + zeros + "\x01\x00" + "\x03X-A\x02\x011\x0222"))
	want := headRecord{Status: 404, Basis: routeNegativeTTL, Age: time.Second, Revision: 3, QueryRules: 5, Compressible: true}
	if h == nil || h.headRecord != want || !reflect.DeepEqual(h.header, http.Header{"X-A": {"1", "22"}}) {
		t.Errorf("read %+v", h)
	}
}

func FuzzStoredHead(f *testing.F) {
	v := &lookup{route: &Route{}, r: httptest.NewRequest(http.MethodGet, "/", nil)}
	good := v.encodeHead(200, http.Header{"Vary": {"A", "B"}}, storage{}, 5)
	f.Add(good)
	f.Add(good[:len(good)-1])
	f.Add(append(good[:61:61], 0xff, 0xff, 0xff, 0xff, 0x0f))
	f.Fuzz(func(t *testing.T, data []byte) {
		if h := decodeHead(data); h != nil && (h.Status < 200 || h.Status > 999) {
			t.Errorf("status %d would make net/http panic", h.Status)
		}
		values := []string{string(data), ""}
		if h := decodeHead(v.encodeHead(200, http.Header{"X-A": values}, storage{}, 0)); h == nil || !reflect.DeepEqual(h.header["X-A"], values) {
			t.Errorf("%q came back as %+v", values, h)
		}
	})
}
